# DeepSpeech2 in the shape of SeanNaren/deepspeech.pytorch: 86,618,400 parameters.
name: ds2
factory: scaling.workloads.ds2:build
uses_data: true
conv_channels: 32
time_stride: 2
hidden_size: 1024
rnn_layers: 5
cell: lstm # lstm, gru or rnn
lr: 1.5e-4

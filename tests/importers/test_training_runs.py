"""Tables of training runs: each column is read or asked about, and the edit that a refusal names settles it."""

from pathlib import Path

import pytest

from scaling.errors import UsageError
from scaling.importers.convergence import TrainingRun, read_runs


def runs_in(*lines):
    Path("runs.csv").write_text("\n".join(lines))
    return read_runs(Path("runs.csv"))[0]


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("reached", "True", "False"),
        ("Converged?", "yes", "no"),
        ("target_reached", "1", "0"),
        ("status", "FINISHED", "FAILED"),
        ("status", "converged", "timeout"),
        ("ending", "reached", "unfinished"),
    ],
)
def test_a_run_that_is_marked_as_unreached_is_a_lower_bound(name, yes, no):
    runs = runs_in(f"global_batch_size,steps,{name}", f"10,700,{yes}", f"20,50,{no}")
    assert runs == [TrainingRun(10, 7000, True), TrainingRun(20, 1000, False)]


def test_a_run_that_crashed_or_is_still_to_come_says_nothing():
    runs = runs_in("global batch,epochs,status", "10,7,ok", "20,,OOM", "40,1,running", "80,TBD,")
    assert runs == [TrainingRun(10, 7, True)]


@pytest.mark.parametrize(
    ("header", "row", "batch"),
    [
        ("batch_size,accumulation", "10,3", 30),
        ("bs,gradient_accumulation_steps", "10,3", 30),
        ("batch size,accumulate_grad_batches,gpus", "10,3,1", 30),
        ("per_device_train_batch_size,grad_acc,world_size", "10,3,4", 120),
        ("micro_batch_size,gpus", "10,4", 40),
        ("global_batch_size,batch_size,accumulation,gpus", "120,10,3,4", 120),
    ],
)
def test_the_global_batch_is_the_product_of_its_factors(header, row, batch):
    assert runs_in(f"{header},steps_to_target", f"{row},100") == [TrainingRun(batch, 100 * batch, True)]


@pytest.mark.parametrize("name", ["LR", "learningRate", "peak_lr", "opt_base_learning_rate", "params.optimizer.lr"])
def test_the_learning_rate_has_many_names_and_spellings(name):
    runs = runs_in(f"global_batch_size,{name},epochs", "10,1e-3,5", "10,0.0010,6", "10,0.01,9")
    assert [run.lr for run in runs] == ["0.001", "0.001", "0.01"]


def test_it_says_how_the_columns_were_read(capsys):
    runs_in("seed,batch_size,accumulation,steps,reached,model", "1,8,2,90,true,a", "2,8,4,50,true,a")
    assert capsys.readouterr().err == (
        "In runs.csv, 'batch_size' \u00d7 'accumulation' is the global batch; 'steps' is the steps to the target; "
        "'reached' is whether the run reached the target; not read: seed, model.\n"
    )


@pytest.mark.parametrize(
    ("refused", "advice", "edited"),
    [
        ("gbs,goal,epochs 8,2.5,3 8,1.5,9", "only the rows of the one", "gbs,goal,epochs 8,2.5,3"),
        ("gbs,target_wer,epochs 8,30%,3 16,20%,9", "several targets", "gbs,target_wer,epochs 8,30%,3"),
        ("gbs,alpha,epochs 8,0.1,3 8,0.2,4", "rename it to lr", "gbs,lr,epochs 8,0.1,3 8,0.2,4"),
        ("bs,k,epochs 8,1,3 8,2,4", "accumulation", "bs,accumulation,epochs 8,1,3 8,2,4"),
        ("gbs,good,epochs 8,1,3 16,0,4", "or reached", "gbs,reached,epochs 8,1,3 16,0,4"),
        ("gbs,optimizer,epochs 8,sgd,3 16,lamb,4", "rows of one value", "gbs,optimizer,epochs 8,sgd,3"),
        ("gbs,epochs,final_loss 8,9,0.3 16,9,0.5", "delete the column", "gbs,epochs 8,9 16,9"),
        ("bs,gpus,epochs 8,1,3 8,2,4", "batch_size_per_gpu", "batch_size_per_gpu,gpus,epochs 8,1,3 8,2,4"),
        ("local_batch_size,epochs 8,3", "Add a column gpus", "local_batch_size,epochs,gpus 8,3,2"),
        ("bs,nodes,epochs 8,2,3", "Add a column global_batch_size", "bs,nodes,epochs,global_batch_size 8,2,3,64"),
        ("gbs,epochs,reached 8,3,maybe", "true or false", "gbs,epochs,reached 8,3,true"),
        ("gbs,epochs,status 8,3,odd", "Write reached", "gbs,epochs,status 8,3,reached"),
        ("gbs,steps,iterations 8,3,4", "Keep one", "gbs,steps 8,3"),
        ("gbs;steps 8;9.000 16;5.000", "as in 9.0000 or 9000", "gbs;steps 8;9000 16;5000"),
    ],
)
def test_the_edit_that_a_refusal_names_settles_it(refused, advice, edited):
    with pytest.raises(UsageError, match=advice) as refusal:
        runs_in(*refused.split())
    assert "--" not in str(refusal.value)  # The flags for tables are those of the timings.
    assert len(runs_in(*edited.split())) == len(edited.split()) - 1


def test_the_published_tables_are_read_whole(shared):
    for path in (shared / "convergence").glob("*.csv"):
        assert len(read_runs(path)[0]) == len(path.read_text().split()) - 1

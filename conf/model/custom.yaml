# Your own model. Each further key, added with +model.KEY=VALUE, is a keyword argument of the factory.
name: custom # its name in tables and plots
factory: null # my_model.py:build or package.module:build
uses_data: false # true hands it the data group's clips, as ctx.subset

"""Training a detector.

`trainer` runs the plans of a `config.TrainingConfig`, which `presets` chooses from the data. Each
subpackage imports only those before it: data, augmentation, mining, fitting, finalization.
"""

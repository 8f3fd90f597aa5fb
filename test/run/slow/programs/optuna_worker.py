import sys

# Optuna would import these only as it opens the file, which would spread the workers out.
import alembic.command
import alembic.config  # noqa: F401
import optuna
import optuna.storages._rdb.models
import sqlalchemy.dialects.sqlite  # noqa: F401

optuna.logging.set_verbosity(optuna.logging.ERROR)
print("ready", flush=True)
input()
study = optuna.create_study(study_name="study", storage=f"sqlite:///{sys.argv[1]}", load_if_exists=True)
study.optimize(lambda trial: trial.suggest_float("x", -1, 1) ** 2, n_trials=2)

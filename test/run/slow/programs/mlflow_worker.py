import sys

import mlflow

print("ready", flush=True)
input()
mlflow.set_tracking_uri(f"sqlite:///{sys.argv[1]}")
with mlflow.start_run():
    mlflow.log_metric("loss", 1.0)

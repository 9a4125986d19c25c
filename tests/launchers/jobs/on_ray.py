"""train.py in actors of the running cluster at RAY_ADDRESS: on_ray.py never|before|after RANKS CULPRIT

The variables that WORKER_ENV lists go to the workers through the job's runtime_env.
"""

import os
import sys
from pathlib import Path

import ray
from train import await_files, worker


@ray.remote(num_cpus=1)
class Trainer:
    def train(self, folder, *arguments):
        os.chdir(folder)
        worker(*arguments)


passed = {name: os.environ[name] for name in os.environ["WORKER_ENV"].split()}
ray.init(address=os.environ["RAY_ADDRESS"], runtime_env={"env_vars": passed})
print("job", ray.get_runtime_context().get_job_id())
trainers = [Trainer.remote() for _ in range(int(sys.argv[2]))]
calls = [each.train.remote(os.getcwd(), rank, sys.argv[1], sys.argv[2:]) for rank, each in enumerate(trainers)]
try:
    ray.get(ray.wait(calls)[0])
    ray.get(calls)
except ray.exceptions.RayError as error:
    if "CUDA error: device-side assert" in str(error):
        await_files([Path("logged")])  # workers' output reaches the driver a little later
    raise

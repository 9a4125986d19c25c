# Adds ncclguard to a training image. Put the wheel and train.py beside this file:
#   docker build --build-arg BASE=YOUR_IMAGE --tag train .
ARG BASE=pytorch/pytorch:2.9.1-cuda13.0-cudnn9-runtime
FROM ${BASE}

COPY ncclguard-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/ncclguard-*.whl

WORKDIR /workspace
COPY train.py .

# Mount a volume here, or the dossiers vanish with the container.
ENV NCCLGUARD_DIR=/dossiers
ENTRYPOINT ["ncclguard", "run", "--"]
CMD ["torchrun", "--standalone", "--nproc-per-node=gpu", "train.py"]

# Two pods of eight GPUs, from the image that the Dockerfile beside this file makes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dossiers
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
# Gives the pods their names, such as train-0.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: train
          # `command` would replace the image's entry point, which preloads the shim.
          args:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=8
            - --node-rank=$(NODE_RANK)
            - --master-addr=train-0.train
            - train.py
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            # The report then names the machine to drain, not the pod.
            - name: NCCLGUARD_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - name: dossiers
              mountPath: /dossiers
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: dossiers
          persistentVolumeClaim:
            claimName: dossiers
        - name: shm
          emptyDir:
            medium: Memory

# Make the Secret first, with the two files that docs/security.md describes:
#   kubectl create secret generic millrace --from-file=gossip.keys --from-file=tokens
#   kubectl apply -k contrib/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - nsqd.yaml
  - nsqlookupd.yaml
  - nsqadmin.yaml
images:
  # Name the image that you built from contrib/docker/Dockerfile and pushed.
  - name: millrace
    newName: millrace
    newTag: dev

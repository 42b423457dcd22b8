apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - trimtab.yaml
configMapGenerator:
  - name: trimtab
    literals:
      - TRIMTAB_UPSTREAM=https://api.openai.com/v1
images:
  # Build deploy/Dockerfile, push it, and name it here with newName.
  - name: trimtab
    newTag: 0.2.0

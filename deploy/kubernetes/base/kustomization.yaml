apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - trimtab.yaml
configMapGenerator:
  - name: trimtab
    literals:
      - TRIMTAB_UPSTREAM=https://api.openai.com/v1
  - name: trimtab-settings
    files:
      - trimtab.toml
secretGenerator:
  # Each becomes a variable. Fill them in an overlay that stays out of version control; a blank one is unset.
  - name: trimtab
    literals:
      - TRIMTAB_ADMIN_TOKEN=
      - TRIMTAB_CLIENT_KEYS=
images:
  # Build deploy/Dockerfile, push it, and name it here with newName.
  - name: trimtab
    newTag: 0.4.0

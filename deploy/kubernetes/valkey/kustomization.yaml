apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - valkey.yaml
replicas:
  - { name: trimtab, count: 3 }
configMapGenerator:
  - name: trimtab
    behavior: merge
    literals:
      - TRIMTAB_STATE=redis://trimtab-valkey:6379

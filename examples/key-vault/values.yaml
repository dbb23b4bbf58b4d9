# The Secrets Store CSI driver mounts a connection string from Key Vault into the server's pod.
# docs/tasks/key-vault.md has the steps in Azure.
extraVolumes:
  - name: key-vault
    csi:
      driver: secrets-store.csi.k8s.io
      readOnly: true
      volumeAttributes: {secretProviderClass: key-vault}
extraVolumeMounts:
  - {name: key-vault, mountPath: /secrets/key-vault, readOnly: true}
triggerAuthentication:
  secretNames: []  # If you set `enabled` here, list the Secrets that the server may read.
config:
  connections:
    orders:
      connectionStringFile: /secrets/key-vault/service-bus
      namespaces: [shop]

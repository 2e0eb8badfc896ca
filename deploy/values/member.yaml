# One cluster's watcher and writer, with certificates from the hub's authority.
mode: member
cluster:
  name: east
hub:
  addresses: [isoline.example.com:7600]
tls:
  source: secrets

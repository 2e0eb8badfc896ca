# The topology service alone, for members in other clusters.
mode: hub
database:
  secret: isoline-db-app
tls:
  hosts: [isoline.example.com]
expose:
  type: LoadBalancer

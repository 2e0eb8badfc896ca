apiVersion: v2
name: isoline
description: A topology service for fleets of Kubernetes clusters
type: application
# `make dist` sets both versions in the chart that it packages.
version: 0.1.0
appVersion: devel
kubeVersion: ">=1.30.0-0"
keywords: [topology, scheduling, gpu, volcano, karmada]

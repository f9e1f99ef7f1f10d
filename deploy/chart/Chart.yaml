apiVersion: v2
name: verbway
description: An RDMA device for ordinary pods, on any CNI, with or without RDMA hardware
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"

apiVersion: v2
name: warmfront
description: Warmfront as a gateway in front of a pool of engines, with Redis
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

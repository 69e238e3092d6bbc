apiVersion: v2
name: ratelimitd
description: A rate limiter whose replicas share quotas through Redis
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"

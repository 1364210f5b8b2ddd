apiVersion: v2
name: toolfan
description: Runs the tool calls of a model's turn concurrently and returns the matched results
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"

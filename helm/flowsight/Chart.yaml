apiVersion: v2
name: flowsight
description: Network intrusion detection from packet headers
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.27.0-0"
keywords: [intrusion-detection, network, security]

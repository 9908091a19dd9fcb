apiVersion: v2
name: visits
description: A web tier that counts its visits in Redis
version: 0.1.0

apiVersion: v2
name: memkiller
description: Graceful restarts for Sidekiq workers that leak memory
type: application
version: 0.1.0

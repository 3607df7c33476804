"""Traffic that its owner has allowed, which counts towards no incident."""

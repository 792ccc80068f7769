# PROVIDERS is replaced by the address of the fakes, and SETTINGS by what differs between the versions.
reconcile_interval: 100ms

destinations:
  bulk:
    type: resend
    api_key: re_release
    base_url: PROVIDERS
    from: News <news@acme.test>
    settle: 100ms
    rate: 0
    concurrency: 1 # Otherwise each email of a small mailing gets a worker, and goes alone.
    timeout: 5m
    retry: {initial: 1h, max: 1h}
    SETTINGS

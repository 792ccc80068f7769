# The schedules of the example jobs. Give the daemon the same "jobs", and it reports missed periods.
database:
  url: ${DATABASE_URL}
jobs:
  monthly-billing:
    schedule: "0 2 1 * *"
    period: month
    offset: -1
    timeout: 2h
    min_records: 1
  weekly-digest:
    schedule: "0 7 * * 1"
    period: week
    offset: -1

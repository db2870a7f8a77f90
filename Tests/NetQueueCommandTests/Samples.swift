import FoundationEssentials
import NetQueueJobs
import NetQueueWire

let now = Date(timeIntervalSince1970: 1_800_000_000)

/// Sets the title, clears the screen by both spellings of CSI, overwrites the line and reverses what follows.
let hostile = "\u{1B}]0;owned\u{7}\u{1B}[2J\u{9B}2J\r\n\u{202E}"

func sampleJob(_ number: Int, _ state: JobState = .waiting, text: String = "till") -> JobView {
    let url = "https://shop.example/api/sales/\(number)"
    var job = JobView(
        id: JobID(sequence: number, nonce: 7), state: state, method: "POST", url: url, target: url, key: text,
        createdAt: now - 3725)
    var attempt = JobView.Attempt(at: now - 60)
    attempt.error = text
    job.lane = text
    job.note = text
    job.headers = [["X-Note", text]]
    job.history = [attempt]
    job.attempts = 1
    return job
}

func sampleStatus(text: String? = nil) -> StatusView {
    var status = StatusView(version: "1", now: now, startedAt: now - 99, storage: .init(backend: "sqlite"))
    status.jobs.waiting = 12400
    status.jobs.delivered = 40
    status.jobs.failed = 1
    status.storage.size = 3 << 20
    status.storage.maxSize = 10 << 30
    status.storage.diskFree = 20 << 30
    status.cache.maxSize = 1 << 30

    var shop = StatusView.Destination(origin: "https://shop.example", state: .offline)
    shop.since = now - 11040
    shop.waiting = 12000
    shop.oldestAt = now - 11100
    shop.nextTryAt = now + 12
    shop.group = text
    var logs = StatusView.Destination(origin: "https://logs.example", state: .online)
    logs.waiting = 400
    logs.rate = 50
    logs.drainSeconds = 8
    status.destinations = [shop, logs]

    var problem = StatusView.Problem(
        kind: "offline", cause: text ?? "https://shop.example is offline.", cure: "To try now: netqueue flush")
    problem.command = "netqueue flush"
    status.problems = [problem]
    return status
}

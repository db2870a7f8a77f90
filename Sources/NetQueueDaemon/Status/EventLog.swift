import NetQueueCore
import NetQueueJobs

/// Writes what the queue does to the log. A line names the job, its origin or upstream, and the cause, and never a
/// path, a query or a header.
enum EventLog {
    static func write(_ events: [QueueEvent]) {
        for event in events {
            switch event {
            case .job(let change):
                write(change)
            case .progress, .loginRetried:
                break
            case .destination(let destination, let state, let cause):
                Log.write(
                    state == .online ? .info : .warning, "\(destination) is \(state)" + (cause.map { ": \($0)" } ?? ""))
            case .pause(let destination, let isPaused):
                Log.info("\(destination?.description ?? "every destination") is \(isPaused ? "paused" : "resumed")")
            case .loginNeeded(let partition, let cause):
                Log.warning(
                    "login needed for \(partition.identity?.name.quoted ?? "jobs") at \(partition.base): \(cause)")
            case .link(.overBudget):
                Log.warning("the link is metered, and its budget is used up")
            case .link(let condition):
                Log.info("the link is \(condition)")
            case .storeFailed(let message):
                Log.error(message)
            case .warning(let message):
                Log.warning(message)
            }
        }
    }

    private static func write(_ change: JobChange) {
        let job = change.job
        var subject: String {
            String(
                joining: "job ", job.id.description, " (", job.method.rawValue, " ", job.partition.base.description, ")"
            )
        }
        var lastAttempt: String {
            job.history.last.map { $0.error ?? String(joining: "the server answered ", String($0.status ?? 0)) }
                ?? "no attempt was made"
        }
        if change.wasRemoved { return Log.debug("\(subject) was removed") }
        if change.from == nil { return Log.debug("\(subject) was accepted") }
        switch job.state {
        case .delivered: Log.info(String(joining: subject, " was delivered: ", lastAttempt))
        case .failed: Log.warning("\(subject) failed (\(job.reason?.rawValue ?? "")): \(job.note ?? lastAttempt)")
        case .cancelled: Log.info("\(subject) was cancelled (\(job.reason?.rawValue ?? ""))")
        case _ where change.wasAttempted:
            Log.info("\(subject) will be retried after attempt \(job.attempts): \(lastAttempt)")
        default: Log.info("\(subject) is \(job.state) now")
        }
    }
}

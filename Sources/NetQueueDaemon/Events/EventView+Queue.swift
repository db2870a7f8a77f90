import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension EventView {
    /// Nil for an event that only the log and status show.
    init?(_ event: QueueEvent, at now: Date, settings: QueueSettings) {
        switch event {
        case .job(let change):
            self.init(change.job, at: now, settings: settings)
            if change.wasRemoved { state = "removed" }
        case .destination(let destination, let state, let cause):
            self.init(type: "destination", at: now)
            (self.state, origin, group, error) =
                (state.rawValue, destination.origin.description, destination.group, cause)
        case .pause(let destination, let isPaused):
            self.init(type: "destination", at: now)
            (state, origin, group) = (
                isPaused ? "paused" : "resumed", destination?.origin.description, destination?.group
            )
        case .loginNeeded(let partition, let cause):
            self.init(type: "destination", at: now)
            (state, origin, group, error) = ("login_needed", settings.originName(of: partition), partition.group, cause)
        case .storeFailed(let message):
            self.init(type: "storage", at: now)
            error = message
        case .warning:
            return nil
        }
    }

    /// What may be told of a job outside the socket's own views: no path, query, header or key.
    init(_ job: QueuedJob, at time: Date, settings: QueueSettings) {
        self.init(type: "job", at: time)
        (id, state, reason, attempts) = (job.id, job.state.rawValue, job.reason.map { Word($0) }, job.attempts)
        (origin, group, lane) = (settings.originName(of: job.partition), job.partition.group, job.options.lane)
        status = job.history.last?.status
        error = (job.state == .delivered ? nil : job.note) ?? job.history.last?.error
    }
}

extension QueueSettings {
    /// Where a partition leads, or the name of its upstream if that is no longer configured.
    fileprivate func originName(of partition: Partition) -> String {
        destination(of: partition)?.origin.description ?? partition.base.name
    }
}

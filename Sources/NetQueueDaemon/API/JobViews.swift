import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension JobQueue {
    /// Jobs as the socket API shows them, without their headers.
    func views(of jobs: [QueuedJob], revealing: Bool) async -> [JobView] {
        let activity = await activity(of: Set(jobs.filter { $0.state == .waiting }.map(\.partition)))
        let (settings, clock) = (settings, traits.clock)
        return jobs.map { JobView($0, revealing: revealing, settings: settings, activity: activity, clock: clock) }
    }
}

extension JobView {
    /// These have fields of their own.
    private static let shownApart: Set<JobOption> = [.key, .lane, .group, .credential]

    fileprivate init(
        _ job: QueuedJob, revealing: Bool, settings: QueueSettings, activity: QueueSnapshot.Activity, clock: QueueClock
    ) {
        func shown(_ url: String) -> String { revealing ? url : url.maskingQuery }
        let url = (try? settings.resolve(job.target))?.url.description ?? job.target.description
        self.init(
            id: job.id, state: job.visibleState, method: job.method.rawValue, url: shown(url),
            target: shown(job.target.description), key: job.key, createdAt: job.createdAt)
        reason = job.reason.map { Word($0) }
        (lane, group, credential) = (job.options.lane, job.partition.group, job.partition.identity?.name)
        (attempts, bodySize, note, endedAt) = (job.attempts, job.body.size, job.note, job.endedAt.map(clock.date))
        for (option, text) in job.options.settings where !Self.shownApart.contains(option) {
            options[option.field] = text
        }
        history = job.history.map { attempt in
            var view = Attempt(at: attempt.at)
            (view.status, view.error) = (attempt.status, attempt.error)
            return view
        }
        response = job.response.map { stored in
            var view = Response(status: stored.status)
            (view.size, view.truncated) = (stored.body.size, stored.isTruncated)
            return view
        }
        guard job.visibleState == .waiting else { return }

        let destination = settings.destination(of: job.partition)
        let flow = destination.map(activity.status(of:))
        if job.waits == .startTime {
            nextAttemptAt = job.options.at
        } else if job.waits.isEmpty, let flow, flow.state != .paused, activity.logins[job.partition.id] == nil {
            nextAttemptAt = clock.date(
                of: max(job.due, clock.now, flow.state == .online ? job.due : flow.nextTry ?? job.due))
        }
        note =
            Self.obstacle(to: job, at: clock.now)
            ?? activity.logins[job.partition.id].map { "login needed: \($0.cause)" }
            ?? Self.obstacle(at: destination, flow, for: job)
    }

    private static func obstacle(to job: QueuedJob, at now: QueueTime) -> String? {
        if job.waits.contains(.parent), let parent = job.options.after {
            return "waits for job \(parent) to be delivered"
        }
        if job.waits.contains(.lane) { return "behind an earlier job in its lane" }
        if job.waits.contains(.predecessor) { return "waits for the job that it replaces to stop running" }
        if job.waits.contains(.startTime) { return "waits for its time" }
        guard job.due > now else { return nil }
        guard let last = job.history.last else { return "delayed" }
        return "backing off: " + (last.error ?? "the server answered \(last.status ?? 0)")
    }

    private static func obstacle(at destination: Destination?, _ flow: QueueSnapshot.DestinationStatus?, for job: QueuedJob)
        -> String?
    {
        guard let destination, let flow else { return "its upstream \(job.partition.upstream ?? "") is not configured" }
        return flow.state == .online ? nil : "\(destination) is \(flow.state)" + (flow.cause.map { ": \($0)" } ?? "")
    }
}

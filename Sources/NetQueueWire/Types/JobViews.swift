import NetQueueCore
import NetQueueJobs

extension JobQueue {
    /// Jobs as the socket API and an embedded queue show them, without their headers.
    package func views(of jobs: [QueuedJob], revealing: Bool) async -> [JobView] {
        let activity = activity(of: jobs.filter { $0.state == .waiting }.map(\.partition))
        let settings = settings
        let clock = traits.clock
        return await withBatches(jobs).map { job, batch in
            var view = JobView(job, revealing: revealing, settings: settings, activity: activity, clock: clock)
            view.progress = progress(of: job).map(JobView.Progress.init)
            if job.isCleanup, view.note == nil { view.note = "removes an unfinished upload from the server" }
            if let batch { view.describe(batch, of: job) }
            return view
        }
    }
}

extension JobView {
    /// These options have fields of their own in the view, so `options` leaves them out.
    private static let separateOptions: Set<JobOption> = [.key, .lane, .group, .credential, .record]

    fileprivate init(
        _ job: QueuedJob, revealing: Bool, settings: QueueSettings, activity: QueueSnapshot.Activity, clock: QueueClock
    ) {
        func shown(_ url: String) -> String { revealing ? url : url.maskingQuery }
        let url = (try? settings.resolve(job.target))?.url.description ?? job.target.description
        self.init(
            id: job.id, state: job.visibleState, method: job.method.rawValue, url: shown(url),
            target: shown(job.target.description), key: job.key, createdAt: job.createdAt)
        reason = job.reason.map { OpenEnum($0) }
        lane = job.options.lane
        group = job.partition.group
        credential = job.partition.identity?.name
        attempts = job.attempts
        bodySize = job.body.size
        note = job.note
        endedAt = job.endedAt.map(clock.date)
        for (option, text) in job.options.settings where !Self.separateOptions.contains(option) {
            options[option.field] = text
        }
        history = job.history.map { attempt in
            var view = Attempt(at: attempt.at)
            view.status = attempt.status
            view.error = attempt.error
            return view
        }
        response = job.response.map { stored in
            var view = Response(status: stored.status)
            view.size = stored.body.size
            view.truncated = stored.isTruncated
            return view
        }
        guard job.state == .waiting else { return }

        let destination = settings.destination(of: job.partition)
        let status = destination.map(activity.status(of:))
        let block = activity.blocks[job.partition.id]
        loginNeeded = block?.needsLogin == true ? true : nil
        // Nothing is tried until the login, so what is known about the server may be out of date.
        offline = status?.state.isOutOfReach == true && loginNeeded == nil ? true : nil
        guard job.visibleState == .waiting else { return }

        let linkNote = Self.linkNote(of: job, on: activity.link, settings: settings, clock: clock)
        if job.waits == .startTime {
            nextAttemptAt = job.options.at
        } else if job.waits.isEmpty, linkNote == nil, let status, status.state != .paused, block?.needsLogin != true {
            nextAttemptAt = clock.date(
                of: max(job.due, clock.now, status.state == .online ? job.due : status.nextTry ?? job.due))
        }
        let reasons = [Self.waitReason(of: job, at: clock.now), linkNote].compactMap(\.self)
        note = reasons.isEmpty ? block?.note : reasons.joined(separator: "; ")
        guard note == nil else { return }
        if let destination, let status {
            guard status.state != .online else { return }
            note = "\(destination) is \(status.state)" + (status.cause.map { ": \($0)" } ?? "")
        } else {
            note = "its upstream \(job.partition.upstream ?? "") is not configured"
        }
    }

    fileprivate mutating func describe(_ progress: BatchProgress, of job: QueuedJob) {
        batch = Batch(key: progress.key, leader: progress.leader, jobs: progress.count)
        guard job.isInBatch else { return }
        if progress.isBeingSent { nextAttemptAt = nil }
        let pending: String? =
            switch job.pendingAction {
            case .cancel: "cancelling it"
            case .expire: "its expiry"
            case .replace: "replacing it"
            case .hold: "holding it"
            case nil: nil
            }
        let parts = [
            "in a batch of \(progress.count.counting("job"))" + (progress.isBeingSent ? " that is being sent" : ""),
            progress.isBeingSent ? nil : note, pending.map { $0 + " waits for the batch's outcome" },
        ]
        note = parts.compactMap(\.self).joined(separator: "; ")
    }

    /// What the job waits for, if the link holds it back.
    private static func linkNote(of job: QueuedJob, on link: LinkCondition, settings: QueueSettings, clock: QueueClock)
        -> String?
    {
        guard !link.permits(job.partition.linkUse) else { return nil }
        guard job.partition.linkUse == .unmeteredOnly else {
            return "waits for the metered link's budget, which is used up"
        }
        let left = job.meteredUntil.map { ($0 - clock.now).roughText }
        if job.isTooLargeForBudget(under: settings, at: clock.source.now) {
            guard let left else { return "is too large for the metered link's budget, and waits for an unmetered link" }
            return "does not fit in what is left of the budget, and waits \(left) for room, or for an unmetered link"
        }
        let limit = left.map { ", for at most \($0) more" } ?? ""
        return "waits for an unmetered link" + limit + (link == .overBudget ? "; this one's budget is used up" : "")
    }

    /// Why the job itself cannot be sent yet, if it cannot.
    private static func waitReason(of job: QueuedJob, at now: QueueTime) -> String? {
        if job.waits.contains(.parent), case let parents = job.options.parents, !parents.isEmpty {
            let names = parents.prefix(5).map(\.description).joined(separator: ", ") + (parents.count > 5 ? ", …" : "")
            return "waits for \(parents.count == 1 ? "job" : "jobs") \(names) to be delivered"
        }
        if job.waits.contains(.batch) { return "its batch has ended, and the outcome is being recorded" }
        if job.fillsUntil ?? now > now, job.notBefore <= now, job.waits.isSubset(of: .lane) {
            return "waits for its batch to fill" + (job.waits.isEmpty ? "" : ", behind an earlier job in its lane")
        }
        if job.waits.contains(.lane) { return "behind an earlier job in its lane" }
        if job.waits.contains(.predecessor) { return "waits for the job that it replaces to stop running" }
        if job.waits.contains(.startTime) { return "waits for its time" }
        guard job.due > now else { return nil }
        if job.options.isTransfer, job.options.delay == nil, job.due == job.notBefore {
            return "the server has asked for a wait, or has locked the upload"
        }
        guard let last = job.history.last else { return "delayed" }
        return "backing off: " + (last.error ?? "the server answered \(last.status ?? 0)")
    }
}

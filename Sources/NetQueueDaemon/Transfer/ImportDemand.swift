import NetQueueCore
import NetQueueJobs

/// The room that an import needs, so that one which cannot fit is refused before any of it is queued.
struct ImportDemand: Sendable {
    private var total = JobCounts.Total()
    /// Only for destinations that have a `max_backlog`.
    private var backlogs: [Destination: (size: Int, limit: Int)] = [:]

    mutating func add(_ job: NewJob, settings: QueueSettings) throws {
        let state = job.priorState?.state ?? .waiting
        guard state != .delivered, state != .cancelled else { return }
        total += JobCounts.Total(count: 1, size: job.storedSize)
        let route = try settings.resolve(job.target, publicOnly: job.options.publicOnly)
        guard let limit = route.delivery.maxBacklog, !state.hasEnded else { return }
        let destination = Destination(origin: route.url.origin, group: job.options.group)
        backlogs[destination, default: (0, limit)].size += job.storedSize
    }

    /// Why it does not fit, if it does not.
    func refusal(given snapshot: QueueSnapshot, traits: StoreTraits) -> String? {
        let (kept, maxSize) = (snapshot.jobCounts.kept, snapshot.settings.maxSize)
        guard total.count > 0 else { return nil }
        if kept.size + total.size > maxSize {
            return
                "the jobs need \(total.size.asByteSize), and max_size leaves \(max(0, maxSize - kept.size).asByteSize)"
        }
        if let limit = traits.jobLimit, kept.count + total.count > limit {
            return "the \(traits.backend) backend holds at most \(limit) jobs; sqlite has no such limit"
        }
        let used = Dictionary(uniqueKeysWithValues: Survey(snapshot).places.map { ($0.destination, $0.bytes) })
        for (destination, (size, limit)) in backlogs {
            let room = max(0, limit - used[destination, default: 0])
            guard size > room else { continue }
            return "the jobs for \(destination) need \(size.asByteSize), and max_backlog leaves \(room.asByteSize)"
        }
        return nil
    }
}

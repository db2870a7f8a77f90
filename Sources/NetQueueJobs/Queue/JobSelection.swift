import NetQueueCore

/// A ``JobFilter`` whose destination has been looked up, ready to be run against a store.
struct JobSelection: Sendable {
    private let filter: JobFilter
    private let settings: QueueSettings
    fileprivate let destination: JobTarget.Base?

    fileprivate init(_ filter: JobFilter, settings: QueueSettings) throws {
        self.filter = filter
        self.settings = settings
        destination = try filter.destination.map(JobTarget.Base.init(parsing:))
    }

    /// The matches among the next few jobs, and where to go on if there may be more.
    func page(in store: any JobStore, after sequence: Int) throws -> (jobs: [QueuedJob], last: Int?) {
        let stored = Set(filter.states.map { $0 == .running ? .waiting : $0 })
        let page = try store.page(after: sequence, states: stored, limit: JobQueue.bulkSize)
        return (page.jobs.filter(matches), page.last)
    }

    private func matches(_ job: QueuedJob) -> Bool {
        (filter.states.isEmpty || filter.states.contains(job.visibleState) || filter.states.contains(job.state))
            && (filter.reason == nil || filter.reason == job.reason
                || (filter.reason == .replaced && job.isReplacedDeadLetter))
            && (filter.status == nil || filter.status == job.lastStatus ?? 0)
            && (filter.lane == nil || filter.lane == job.options.lane)
            && (filter.group == nil || filter.group == job.scope.group)
            && (filter.credential == nil || filter.credential == job.scope.identity?.name)
            && filter.label.map { job.options.label?.utf8.starts(with: $0.utf8) ?? false } ?? true
            && leadsToDestination(job.scope)
    }

    private func leadsToDestination(_ scope: Scope) -> Bool {
        switch destination {
        case nil: true
        case .upstream(let name): scope.upstream == name
        case .origin(let origin): settings.destination(of: scope)?.origin == origin
        }
    }
}

extension JobQueue {
    /// Throws for a name that no upstream has or had, since it would match nothing and look like success.
    func selection(_ filter: JobFilter) async throws -> JobSelection {
        let settings = settings
        let selection = try JobSelection(filter, settings: settings)
        guard case .upstream(let name) = selection.destination, settings.upstreams[name] == nil else {
            return selection
        }
        let hasJobs = try await journal.read {
            try $0.store.tallies().backlogs.values.contains { $0.scope.upstream == name }
        }
        if !hasJobs { _ = try settings.upstream(named: name) }
        return selection
    }
}

extension JobTarget.Base {
    /// Reads a destination as people name one: an origin, or an upstream's name. A path is refused, since whoever
    /// writes one means fewer jobs than the destination has.
    package init(parsing text: String) throws {
        let name = text.hasSuffix(":") ? String(text.dropLast()) : text
        let target =
            try Upstream.isValid(name: name) ? JobTarget(base: .upstream(name), path: "/") : JobTarget(parsing: text)
        guard target.path == "/" else {
            throw InputError("a destination is a whole server, and has no path; write \(target.base)")
        }
        self = target.base
    }
}

extension QueuedJob {
    fileprivate var isReplacedDeadLetter: Bool { state == .failed && isSuperseded }
}

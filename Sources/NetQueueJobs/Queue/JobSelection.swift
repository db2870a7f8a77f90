import NetQueueCore

/// A ``JobFilter`` whose destination has been looked up, ready to be run against a store.
struct JobSelection: Sendable {
    private let filter: JobFilter
    private let settings: QueueSettings
    private let destination: JobTarget.Base?

    init(_ filter: JobFilter, settings: QueueSettings) throws {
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
            && (filter.reason == nil || filter.reason == job.reason)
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

extension JobTarget.Base {
    /// Reads a destination as people name one: a URL, of which only the origin counts, or an upstream's name.
    package init(parsing text: String) throws {
        let name = text.hasSuffix(":") ? String(text.dropLast()) : text
        self = Upstream.isValid(name: name) ? .upstream(name) : try JobTarget(parsing: text).base
    }
}

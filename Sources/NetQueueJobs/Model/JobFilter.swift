import FoundationEssentials
import NetQueueCore

/// Selects jobs. An empty filter selects them all.
package struct JobFilter: Equatable, Sendable {
    /// Any of these; none means any state.
    package var states: Set<JobState> = []
    package var reason: EndReason?
    /// The status of the last attempt, or 0 for none.
    package var status: Int?
    package var lane: String?
    /// An origin, or an upstream's name.
    package var destination: String?
    package var group: String?
    /// The name of the credential that they are sent with. Its flag is `--identity`, since a retry has `--credential`.
    package var credential: String?
    /// Jobs whose label starts with this.
    package var label: String?
    /// Jobs that are sent with one of these credentials, where nil stands for none. A gateway sets it, and no flag does.
    package var owners: [String?]?
    package var key: String?
    /// These bound the time of acceptance, or for a replay that of delivery. Both ends are included.
    package var since: TimeBound?
    package var until: TimeBound?

    package init() {}

    /// The names that ``set(_:to:)`` takes, which are the filters' flags and query parameters.
    package static let names = [
        "state", "reason", "status", "lane", "destination", "group", "identity", "label", "key", "since", "until",
    ]

    package var isEmpty: Bool { self == JobFilter() }

    /// The filters that are set, by name.
    package var settings: [(name: String, text: String)] {
        let state =
            states.isEmpty ? nil : JobState.allCases.filter(states.contains).map(\.rawValue).joined(separator: ",")
        let status = status.map { $0 == 0 ? "none" : String($0) }
        let texts = [state, reason?.rawValue, status, lane, destination, group, credential, label, key]
        return zip(Self.names, texts + [since?.description, until?.description])
            .compactMap { name, text in text.map { (name, $0) } }
    }

    /// Sets a filter by name. States are separated by commas, and add up.
    package mutating func set(_ name: String, to text: String) throws {
        switch name {
        case "state": for word in text.fields(separatedBy: ",") { states.insert(try JobState(word: word, name)) }
        case "reason": reason = try EndReason(word: text, name)
        case "status": status = try Self.status(text)
        case "lane": lane = text
        case "destination": destination = text
        case "group": group = text
        case "identity": credential = text
        case "label": label = text
        case "key": key = text.trimmed
        case "since": since = try Self.timeBound(text, name)
        case "until": until = try Self.timeBound(text, name)
        default: throw InputError("\(name.quoted) is not a filter; did you mean \(name.nearest(in: Self.names) ?? "")?")
        }
    }

    private static func timeBound(_ text: String, _ name: String) throws(InputError) -> TimeBound {
        do {
            return try TimeBound(parsing: text)
        } catch {
            throw InputError("\(name) takes a duration or a time: \(error)")
        }
    }

    private static func status(_ text: String) throws(InputError) -> Int {
        if text.equalsIgnoringCase("none") { return 0 }
        if let status = Int(digits: text.utf8), (100...999).contains(status) { return status }
        let hint = JobState(rawValue: text) == nil ? "use a number such as 404, or none" : "did you mean state?"
        throw InputError("\(text.quoted) is not an HTTP status; \(hint)")
    }
}

extension RawRepresentable<String> where Self: CaseIterable {
    /// Reads one of the cases, in any case. An error says that the word is not a `kind`, and lists them.
    package init(word: String, _ kind: String) throws(InputError) {
        guard let value = Self(rawValue: word.trimmed.lowercased()) else {
            let choices = Self.allCases.map(\.rawValue).joined(separator: ", ")
            throw InputError("\(word.quoted) is not a \(kind); use one of \(choices)")
        }
        self = value
    }
}

/// A ``JobFilter`` whose destination has been looked up, ready to be run against a store.
struct JobSelection: Sendable {
    fileprivate var filter: JobFilter
    fileprivate let settings: QueueSettings
    fileprivate let destination: JobTarget.Base?
    /// In milliseconds, as times are shown and stored. A job that is still in memory has a finer one.
    fileprivate let span: ClosedRange<Int>
    /// If set, `span` is about when a job ended, by this clock, and not about when it was accepted.
    var endClock: QueueClock?
    /// Whether its states and those of ``keeping(_:)`` have none in common.
    fileprivate var matchesNothing = false

    /// Only the matches that are in one of these states.
    func keeping(_ states: Set<JobState>) -> JobSelection {
        var narrowed = self
        narrowed.filter.states = filter.states.isEmpty ? states : filter.states.intersection(states)
        narrowed.matchesNothing = narrowed.filter.states.isEmpty
        return narrowed
    }

    /// The matches among the next few jobs, and where to go on if there may be more.
    func page(in store: any JobStore, after sequence: Int, limit: Int = JobQueue.bulkSize) throws -> (
        jobs: [QueuedJob], last: Int?
    ) {
        if matchesNothing { return ([], nil) }
        let stored = Set(filter.states.map { $0 == .running ? .waiting : $0 })
        let page = try store.page(after: sequence, states: stored, limit: limit)
        return (page.jobs.filter(matches), page.last)
    }

    func matches(_ job: QueuedJob) -> Bool {
        (filter.states.isEmpty || filter.states.contains(job.visibleState) || filter.states.contains(job.state))
            && matchesInAnyState(job)
    }

    func matchesInAnyState(_ job: QueuedJob) -> Bool {
        (filter.reason == nil || filter.reason == job.reason
            || (filter.reason == .replaced && job.state == .failed && job.isSuperseded))
            && (filter.status == nil || filter.status == job.lastStatus ?? 0)
            && (filter.lane == nil || filter.lane == job.options.lane)
            && filter.key.map(job.key.hasSameBytes) ?? true
            && filter.label.map { job.options.label?.utf8.starts(with: $0.utf8) ?? false } ?? true
            && span.contains((endClock.flatMap { job.endedAt.map($0.date) } ?? job.createdAt).milliseconds)
            && matches(job.partition)
    }

    /// Whether jobs in this partition could match.
    func matches(_ partition: Partition) -> Bool {
        (filter.group == nil || filter.group == partition.group)
            && (filter.credential == nil || filter.credential == partition.identity?.name)
            && filter.owners?.contains(partition.identity?.name) ?? true
            && leadsToDestination(partition)
    }

    private func leadsToDestination(_ partition: Partition) -> Bool {
        switch destination {
        case nil: true
        case .upstream(let name): partition.upstream == name
        case .origin(let origin): settings.destination(of: partition)?.origin == origin
        }
    }
}

extension JobQueue {
    /// Throws for a name that no upstream has or had, since it would match nothing and look like success.
    func selection(_ filter: JobFilter) async throws -> JobSelection {
        let settings = settings
        let destination = try filter.destination.map(JobTarget.Base.init(parsing:))
        let now = traits.clock.source.now
        let start = filter.since?.date(now: now).milliseconds ?? .min
        let end = filter.until?.date(now: now).milliseconds ?? .max
        guard start <= end else {
            throw InputError("since is later than until, so no job could match; a duration counts back from now")
        }
        let selection = JobSelection(filter: filter, settings: settings, destination: destination, span: start...end)
        guard case .upstream(let name) = destination, settings.upstreams[name] == nil else { return selection }
        let hasJobs = try await committer.read {
            try $0.store.jobCounts().backlogs.values.contains { $0.partition.upstream == name }
        }
        if !hasJobs { _ = try settings.upstream(named: name) }
        return selection
    }
}

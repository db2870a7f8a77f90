import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// The live view's state and its key bindings. It does no I/O: a key returns an ``Effect`` for ``WatchSession`` to run.
struct WatchState {
    enum Mode {
        case jobs, detail, problems
    }

    /// The I/O that a key press asks for.
    enum Effect: Equatable {
        case none, quit, refresh, flush
        case perform(DaemonClient.Action, JobID)
        case setPaused(Bool, destination: String?, group: String?)
    }

    /// Which jobs are listed.
    struct Listing: Equatable {
        static let scopes: [(title: String, states: Set<JobState>)] = [
            ("Unfinished and failed jobs", [.waiting, .running, .held, .failed]), ("Failed jobs", [.failed]),
            ("Held jobs", [.held]), ("All jobs", []),
        ]

        var scope = 0
        /// The cursor of each page up to this one, after the first.
        var cursors: [String] = []
    }

    private static let pageStep = 10

    private(set) var status: StatusView
    private(set) var trend = Trend()
    private(set) var listing = Listing()
    private(set) var jobs: [JobView] = []
    private(set) var nextCursor: String?
    private(set) var selection = 0
    private(set) var mode = Mode.jobs
    /// The job in the detail mode. It stays open even if it leaves the list.
    private(set) var opened: JobView?
    /// The job for which the "Cancel?" prompt is showing.
    private(set) var confirming: JobID?
    var scroll = 0
    /// The error of the last refresh, if it failed.
    var outage: String?
    var message: TextLine?

    init(status: StatusView) { self.status = status }

    var selected: JobView? { opened ?? listed }
    private var listed: JobView? { jobs.indices.contains(selection) ? jobs[selection] : nil }

    mutating func update(status: StatusView, at uptime: Duration) {
        self.status = status
        outage = nil
        trend.add(status, at: uptime)
    }

    /// Takes a new page of jobs, unless the listing has changed since it was requested. The selection follows its job.
    mutating func update(jobs found: JobPage, for listing: Listing) {
        guard listing == self.listing else { return }
        let current = listed?.id
        jobs = found.jobs
        nextCursor = found.next
        selection = jobs.firstIndex { $0.id == current } ?? max(0, min(selection, jobs.count - 1))
        if jobs.isEmpty { _ = self.listing.cursors.popLast() }
    }

    mutating func update(opened job: JobView) {
        if job.id == opened?.id { opened = job }
    }

    mutating func press(_ key: KeyPress) -> Effect {
        message = nil
        if let id = confirming.take() { return key == .character("y") ? .perform(.cancel, id) : .none }
        switch key {
        case .character("q"): return .quit
        case .up, .character("k"): return move(by: -1)
        case .down, .character("j"): return move(by: 1)
        case .pageUp: return move(by: -Self.pageStep)
        case .pageDown, .character(" "): return move(by: Self.pageStep)
        case .home, .character("g"): return mode == .jobs ? list(Listing(scope: listing.scope)) : move(by: -scroll)
        case .end, .character("G"): return move(by: 1 << 20)
        case .tab: return list(Listing(scope: (listing.scope + 1) % Listing.scopes.count))
        case .enter: return switchMode(to: mode == .jobs && selected != nil ? .detail : .jobs)
        case .character("s"): return switchMode(to: mode == .problems ? .jobs : .problems)
        case .escape: return switchMode(to: .jobs)
        case .character("f"): return .flush
        case .character("P"): return .setPaused(!status.paused, destination: nil, group: nil)
        case .character(let letter): return mode == .problems ? .none : jobEffect(for: letter)
        }
    }

    private mutating func jobEffect(for letter: Character) -> Effect {
        guard let job = selected else { return .none }
        switch letter {
        case "r":
            return .perform(.retry, job.id)
        case "h":
            return .perform(job.state == .held ? .release : .hold, job.id)
        case "c":
            confirming = job.id
            return .none
        case "p":
            guard let origin = (try? RawURL(job.url))?.origin.description else { return .none }
            let destination = status.destinations.first { $0.origin == origin && $0.group == job.group }
            return .setPaused(destination?.state.known != .paused, destination: origin, group: job.group)
        default:
            return .none
        }
    }

    private mutating func move(by step: Int) -> Effect {
        var next = listing
        if mode != .jobs {
            scroll = max(0, scroll + step)
        } else if step > 0, selection == jobs.count - 1, let nextCursor {
            next.cursors.append(nextCursor)
            return list(next)
        } else if step < 0, selection == 0, next.cursors.popLast() != nil {
            return list(next, selecting: .max)
        } else if !jobs.isEmpty {
            selection = max(0, min(selection + step, jobs.count - 1))
        }
        return .none
    }

    private mutating func list(_ next: Listing, selecting row: Int = 0) -> Effect {
        if next != listing {
            jobs = []
            nextCursor = nil
        }
        listing = next
        selection = row
        return switchMode(to: .jobs)
    }

    private mutating func switchMode(to next: Mode) -> Effect {
        opened = next == .detail ? listed : nil
        mode = next
        scroll = 0
        return .refresh
    }
}

/// Throughput and backlog over time, sampled from the daemon's status about once a second.
struct Trend {
    private static let capacity = 400
    private static let levels = Array("▁▂▃▄▅▆▇█")

    /// Deliveries a second.
    private(set) var throughput: [Double] = []
    private(set) var backlog: [Double] = []
    private var last: (uptime: Duration, startedAt: Date, delivered: Int)?

    mutating func add(_ status: StatusView, at uptime: Duration) {
        var rate = 0.0
        if let last {
            // Key presses cause extra refreshes. Sampling those would stretch the time axis.
            guard uptime - last.uptime >= .milliseconds(750) else { return }
            // The daemon's counters restart from zero when it restarts.
            let before = last.startedAt == status.startedAt ? last.delivered : 0
            rate = Double(max(0, status.totals.delivered - before)) / (uptime - last.uptime).seconds
        }
        let unfinished = status.jobs.waiting + status.jobs.running + status.jobs.held
        throughput = throughput.suffix(Self.capacity - 1) + [rate]
        backlog = backlog.suffix(Self.capacity - 1) + [Double(unfinished)]
        last = (uptime, status.startedAt, status.totals.delivered)
    }

    /// A bar chart of the latest values, newest on the right, scaled to their peak. Only zero gets the lowest bar.
    static func sparkline(_ values: [Double], width: Int) -> TextLine {
        let shown = values.suffix(max(0, width))
        let step = (shown.max() ?? 0) / Double(levels.count - 1)
        let bars = shown.map { levels[$0 > 0 ? min(levels.count - 1, Int(($0 / step).rounded(.up))) : 0] }
        return TextLine(String(repeating: "·", count: max(0, width - bars.count)), .faint)
            + TextLine(String(bars), .accent)
    }
}

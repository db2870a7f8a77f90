import NetQueueCore
import NetQueueJobs
import NetQueueWire

/// All that the live view knows, and what each key does to it.
struct WatchState {
    enum Page {
        case jobs, detail, problems
    }

    /// What a key asks the outside world to do.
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

    private static let stride = 10

    private(set) var status: StatusView
    private(set) var trend = Trend()
    private(set) var listing = Listing()
    private(set) var jobs: [JobView] = []
    private(set) var nextCursor: String?
    private(set) var selection = 0
    private(set) var page = Page.jobs
    /// The job on the detail page, which stays there when it leaves the list.
    private(set) var opened: JobView?
    /// The job whose cancellation awaits a yes.
    private(set) var confirming: JobID?
    var scroll = 0
    /// Why what is shown is out of date, if it is.
    var outage: String?
    var message: Line?

    init(status: StatusView) { self.status = status }

    var selected: JobView? { opened ?? listed }
    private var listed: JobView? { jobs.indices.contains(selection) ? jobs[selection] : nil }

    mutating func update(status: StatusView, at uptime: Duration) {
        self.status = status
        outage = nil
        trend.add(status, at: uptime)
    }

    /// The selection stays on its job for as long as that is listed.
    mutating func update(jobs found: JobPage, for listing: Listing) {
        guard listing == self.listing else { return }
        let current = listed?.id
        (jobs, nextCursor) = (found.jobs, found.next)
        selection = jobs.firstIndex { $0.id == current } ?? max(0, min(selection, jobs.count - 1))
        if jobs.isEmpty { _ = self.listing.cursors.popLast() }
    }

    mutating func update(opened job: JobView) {
        if job.id == opened?.id { opened = job }
    }

    mutating func press(_ key: Key) -> Effect {
        message = nil
        if let id = confirming {
            confirming = nil
            return key == .character("y") ? .perform(.cancel, id) : .none
        }
        switch key {
        case .character("q"): return .quit
        case .up, .character("k"): return move(by: -1)
        case .down, .character("j"): return move(by: 1)
        case .pageUp: return move(by: -Self.stride)
        case .pageDown, .character(" "): return move(by: Self.stride)
        case .home, .character("g"): return page == .jobs ? list(Listing(scope: listing.scope)) : move(by: -scroll)
        case .end, .character("G"): return move(by: 1 << 20)
        case .tab: return list(Listing(scope: (listing.scope + 1) % Listing.scopes.count))
        case .enter: return turn(to: page == .jobs && selected != nil ? .detail : .jobs)
        case .character("s"): return turn(to: page == .problems ? .jobs : .problems)
        case .escape: return turn(to: .jobs)
        case .character("f"): return .flush
        case .character("P"): return .setPaused(!status.paused, destination: nil, group: nil)
        case .character(let letter): return page == .problems ? .none : act(letter)
        }
    }

    private mutating func act(_ letter: Character) -> Effect {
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
        if page != .jobs {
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
        if next != listing { (jobs, nextCursor) = ([], nil) }
        (listing, selection) = (next, row)
        return turn(to: .jobs)
    }

    private mutating func turn(to next: Page) -> Effect {
        opened = next == .detail ? listed : nil
        (page, scroll) = (next, 0)
        return .refresh
    }
}

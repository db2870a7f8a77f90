import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// What was asked of the queue and what the servers saw, against which each claim, arrival and commit is judged.
/// It shares no logic with the queue: it never works out what should happen, only whether what did was allowed.
final class Model: StoreObserver, @unchecked Sendable {
    /// One request, known by the number in its path.
    final class Request {
        let number: Int
        let host: String
        let options: JobOptions
        let parent: Request?
        let submittedAt: Duration
        let reboots: Int
        var acknowledged: JobID?
        /// As last committed. Nil before that, and after removal.
        var stored: QueuedJob?
        /// Its place in the order of acceptance.
        var place: Int?
        var key: String?
        var arrivals = 0
        var answers: [Servers.Answer] = []
        /// How often a portal got it in the server's place.
        var interceptions = 0
        /// Whether the portal that is in the way now has got it.
        var hasMetThisPortal = false
        var commands: Set<String> = []
        var retries = 0
        /// Holds during an attempt. Each keeps that attempt from failing the job, so a release sends it once more.
        var holds = 0
        var doubtfulArrivals = 0
        var notBefore = Duration.zero
        var isClaimed = false
        var isAtServer = false
        /// Earlier jobs that were retried while this one ran, and which may therefore come after it.
        var mayOvertake: Set<Int> = []

        init(number: Int, host: String, options: JobOptions, parent: Request?, at time: Duration, reboots: Int) {
            (self.number, self.host, self.options, self.parent) = (number, host, options, parent)
            (submittedAt, self.reboots) = (time, reboots)
        }

        var body: Data { Data("body of \(number)".utf8) }
        var wasAccepted: Bool { answers.contains { $0 == .accepted || options.successOn.contains($0.status) } }
        var sends: Int { arrivals + interceptions }
        var wasRetried: Bool { retries > 0 || parent?.wasRetried == true }

        func replaces(_ other: Request) -> Bool {
            options.replace != nil && options.replace == other.options.replace && host == other.host
                && options.group == other.options.group && options.credential == other.options.credential
                && place ?? -1 > other.place ?? .max
        }
    }

    static let expectedEvents = [
        "delivered", "rejected", "exhausted", "expired", "uncertain", "dependency", "operator", "replaced", "revived",
        "removed", "crashes", "reboots", "storage errors", "logins needed", "lost answers", "seeOther answers",
        "notOK answers", "overQuota answers", "gone answers", "interceptions", "maintenance pages", "timeouts",
        "disk faults", "full disks",
    ]
    static let concurrency = 3
    static let maxAttempts = 5
    static let retention = Duration.seconds(600)

    var requests: [Request] = []
    var paused: Set<Destination> = []
    var maxInFlight = 0
    /// Time as it really passes, whatever the machine's clocks say.
    var now = Duration.zero
    private(set) var restarts = 0
    private(set) var reboots = 0
    private(set) var writes = 0
    private(set) var seen: [String: Int] = [:]
    private(set) var violations: [String] = []
    private(set) var trace: [String] = []

    func log(_ event: String) { trace.append("\(now) \(event)") }
    func count(_ event: String) { seen[event, default: 0] += 1 }

    func check(_ condition: Bool, _ promise: @autoclosure () -> String) {
        guard !condition else { return }
        violations.append(promise())
        log("VIOLATION: " + promise())
    }

    func request(at path: String) -> Request { requests[Int(path.fields(separatedBy: "/")[1]) ?? 0] }

    func restarted(rebooting: Bool) {
        restarts += 1
        if rebooting { reboots += 1 }
        // A portal's answer may not have been recorded yet.
        for request in requests where request.isClaimed { request.hasMetThisPortal = false }
        for request in requests { (request.isClaimed, request.isAtServer, request.notBefore) = (false, false, .zero) }
    }

    /// Promise 4: a job is taken up only when everything before it in its lane is settled.
    func claimed(_ job: QueuedJob) {
        let request = request(at: job.path)
        log("claim \(request.number)")
        check(
            !request.isClaimed && request.stored?.state == .waiting,
            "\(request.number) was claimed twice, or not waiting")
        let destination = Destination(origin: Servers.origin(of: request.host), group: request.options.group)
        check(!paused.contains(destination), "\(request.number) was claimed while paused")
        request.isClaimed = true
        for other in requests
        where other !== request && request.options.lane != nil && other.options.lane == request.options.lane {
            check(!other.isClaimed, "\(request.number) and \(other.number) run together in one lane")
            guard let state = other.stored?.state, other.place ?? .max < request.place ?? 0 else { continue }
            let isSettled = state.hasEnded && !(state == .failed && other.options.isStrict)
            check(isSettled || request.mayOvertake.contains(other.number), "\(request.number) overtook \(other.number)")
        }
    }

    func weatherChanged() { for request in requests { request.hasMetThisPortal = false } }

    /// A write is never the probe of a portal.
    func intercepted(_ raw: RawRequest) {
        let request = request(at: raw.url.target)
        log("interception \(request.number)")
        count("interceptions")
        check(!request.hasMetThisPortal, "\(request.number) was sent to the same portal again")
        request.hasMetThisPortal = true
        request.interceptions += 1
        checkBound(on: request)
    }

    /// Each send spends an attempt, but for those that a restart or a pause ends, and a portal's first in a row.
    private func checkBound(on request: Request) {
        let attempts = (request.options.maxAttempts ?? Self.maxAttempts) * (1 + request.retries)
        let allowed = attempts + restarts + request.holds + request.answers.count { $0 == .gone }
        check(request.arrivals <= allowed && request.sends <= 2 * allowed, "\(request.number) is sent without bound")
    }

    /// Promises 3 and 5, and the job options.
    func arrived(_ raw: RawRequest) -> Request {
        let request = request(at: raw.url.target)
        let (number, options) = (request.number, request.options)
        log("arrival \(number)")
        request.key = request.key ?? raw.headers[.idempotencyKey]
        check(
            request.key != nil && raw.headers[.idempotencyKey] == options.key ?? request.key,
            "\(number) changed its key")
        check(raw.body.data == request.body && raw.url.origin.host == request.host, "\(number) was altered")
        check(raw.transfer.publicOnly == options.publicOnly, "\(number) lost its guard on addresses")
        check(raw.identity?.name == options.credential, "\(number) was sent as someone else")
        check(request.isClaimed && !request.isAtServer, "\(number) was sent without a claim, or twice at once")
        check(now >= request.notBefore, "\(number) came before its Retry-After")
        check(
            reboots > request.reboots || now >= request.submittedAt + (options.delay ?? .zero),
            "\(number) came before its delay")
        if options.atMostOnce {
            check(request.doubtfulArrivals <= request.retries, "at-most-once \(number) was sent again")
        }
        if let parent = request.parent {
            check(parent.wasAccepted, "\(number) went before \(parent.number) was delivered")
            check(raw.url.target == "/\(number)/\(parent.number)", "\(number) did not get its parent's value")
        }
        for other in requests {
            check(
                !other.replaces(request) || other.arrivals == 0,
                "\(number) was sent after \(other.number), which replaces it")
            check(
                !request.replaces(other) || !other.isAtServer,
                "\(number) ran together with \(other.number), which it replaces")
        }
        request.arrivals += 1
        checkBound(on: request)
        request.isAtServer = true
        let atServer = requests.count { $0.isAtServer && $0.host == request.host && $0.options.group == options.group }
        check(atServer <= Self.concurrency, "\(atServer) requests are at \(request.host) at once")
        check(requests.count { $0.isAtServer } <= maxInFlight, "more requests than max_in_flight are under way")
        return request
    }

    /// Promises 1 and 2: every change of state has a reason outside the queue.
    func committed(_ changes: [(old: QueuedJob?, new: QueuedJob?)], released: [JobID], writes: Int) {
        self.writes += writes
        for (old, new) in changes {
            guard let path = (new ?? old)?.path else { continue }
            let request = request(at: path)
            let before = request.stored
            check((before == nil) == (old == nil), "\(request.number) was stored twice, or changed after its removal")
            if before == nil { request.place = requests.count { $0.place != nil } + self.writes * 1000 }
            request.stored = new
            if let new {
                check(
                    new.attempts <= request.arrivals + max(0, request.interceptions - 1)
                        + (new.options.atMostOnce ? restarts : 0),
                    "\(request.number) spent an attempt unseen")
            }
            if before?.state != new?.state { judge(request, from: before, to: new) }
        }
        for request in requests where request.stored.map({ released.contains($0.id) }) ?? true {
            (request.isClaimed, request.mayOvertake) = (false, [])
        }
    }

    private func judge(_ request: Request, from old: QueuedJob?, to new: QueuedJob?) {
        let event =
            new.map { $0.reason?.rawValue ?? (old?.state == .failed ? "revived" : $0.state.rawValue) } ?? "removed"
        log("\(request.number) \(event)")
        count(event)
        let (age, hasRebooted) = (now - request.submittedAt, reboots > request.reboots)
        let isFinal = old?.state == .delivered || old?.state == .cancelled
        let isAllowed =
            switch event {
            case "removed": request.commands.contains("remove") || (isFinal && (hasRebooted || age >= Self.retention))
            case _ where isFinal: false
            case "waiting": old == nil || request.commands.contains("release")
            case "held": request.commands.contains("hold")
            case "revived": request.wasRetried
            case "delivered": request.wasAccepted
            case "operator": request.commands.contains("cancel")
            case "replaced":
                requests.contains { $0.number != request.number && $0.options.replace == request.options.replace }
                    && request.options.replace != nil
            case "rejected":
                // A portal that has gone by the time it is asked cannot be told from the server.
                (request.answers.contains(.invalid) && request.options.retryOn.isEmpty)
                    || request.answers.contains(.seeOther) || (request.interceptions > 0 && !request.hasMetThisPortal)
            case "exhausted": request.sends >= request.options.maxAttempts ?? Self.maxAttempts
            case "expired": request.options.expire.map { hasRebooted || age >= $0 } ?? false
            case "uncertain":
                request.options.atMostOnce
                    && (request.doubtfulArrivals > 0 || restarts > 0
                        || (request.interceptions > 0 && request.sends > 1))
            case "dependency":
                // On a full disk, a delivery is recorded without its response's body, and so without its values.
                request.parent.map { parent in
                    parent.stored?.state != .delivered
                        || (seen["full disks"] != nil && parent.stored?.response?.isTruncated == true)
                } ?? false
            default: false
            }
        check(isAllowed, "\(request.number) went from \(old?.state.rawValue ?? "nothing") to \(event) without cause")
        guard event == "revived" else { return }
        for other in requests where other.isClaimed || !other.mayOvertake.isEmpty {
            other.mayOvertake.insert(request.number)
        }
    }
}

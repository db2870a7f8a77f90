import FoundationEssentials
import NetQueueCore
import NetQueueJobs

/// What was asked of a queue that batches, and what its server saw. Like ``Model``, it only judges what has happened.
final class BatchModel: StoreObserver, @unchecked Sendable {
    /// One job, known by the number in its body and its key.
    final class Job {
        let number: Int
        let options: JobOptions
        /// The server answers 400 to any request that holds it.
        let isBad: Bool
        let isValidJSON: Bool
        var stored: QueuedJob?
        /// The key of a request that the server may have stored it from, without a final answer since.
        var doubtfulKey: String?
        var wasAccepted = false
        var wasRefused = false
        var commands: Set<String> = []

        init(number: Int, options: JobOptions, isBad: Bool, isValidJSON: Bool) {
            self.number = number
            self.options = options
            self.isBad = isBad
            self.isValidJSON = isValidJSON
        }

        var body: Data { Data("\(isValidJSON ? "" : "x")\"\(number) of the simulated jobs\"".utf8) }
    }

    static let expectedEvents = [
        "batches", "repeats", "jobs alone", "200", "400", "403", "413", "415", "429", "503", "lost answers", "crashes",
        "changes that waited", "delivered", "rejected", "operator", "replaced", "expired", "held",
    ]

    var jobs: [Job] = []
    var restarts = 0
    private var bodies: [String: Data] = [:]
    private(set) var writes = 0
    private(set) var seen: [String: Int] = [:]
    private(set) var violations: [String] = []
    private(set) var trace: [String] = []

    func log(_ event: String) { trace.append(event) }
    func count(_ event: String) { seen[event, default: 0] += 1 }

    func check(_ condition: Bool, _ promise: @autoclosure () -> String) {
        guard !condition else { return }
        violations.append(promise())
        log("VIOLATION: " + promise())
    }

    /// Checks a request against promises 3 and 4, and returns its jobs.
    func arrived(_ request: RawRequest) -> [Job] {
        let key = request.headers[.idempotencyKey] ?? ""
        let sent = request.body.data ?? Data()
        let body = request.headers.contains(.contentEncoding) ? Gzip.decompressed(sent, upTo: .max) ?? Data() : sent
        let members = body.split { !$0.isDigit }.compactMap { Int(String(decoding: $0, as: UTF8.self)) }.map {
            jobs[$0]
        }
        log("arrival of \(members.map(\.number)) as \(key)")
        if bodies[key] != nil { count("repeats") }
        check(bodies.updateValue(sent, forKey: key) ?? sent == sent, "the key \(key) came with two bodies")

        if let first = members.first, key == first.options.key {
            count("jobs alone")
            check(sent == first.body, "\(first.number) was altered")
        } else {
            if members.count > 1 { count("batches") }
            check((try? JSON(parsing: body)) != nil && !members.isEmpty, "a batch is not valid")
            check(Set(members.map(\.options.lane)).count == 1, "a batch mixes lanes")
        }
        for (position, job) in members.enumerated() {
            check(job.stored?.state == .waiting, "\(job.number) was sent although it was not waiting")
            check(job.doubtfulKey ?? key == key, "\(job.number) may have been stored, and came under another key")
            for other in jobs where other.options.lane != nil && other.options.lane == job.options.lane {
                guard let stored = other.stored, stored.id.sequence < job.stored?.id.sequence ?? 0 else { continue }
                let isAhead = stored.state.hasEnded || members[..<position].contains { $0 === other }
                check(isAhead, "\(job.number) overtook \(other.number)")
            }
        }
        for job in members { job.doubtfulKey = key }
        return members
    }

    func claimed(_ job: QueuedJob) {}

    /// Promise 1: a job ends only for a reason, and not while the server may have its batch.
    func committed(_ changes: [(old: QueuedJob?, new: QueuedJob?)], released: [JobID], writes: Int) {
        self.writes += writes
        for case (let old, let new?) in changes {
            guard let job = jobs.first(where: { $0.options.key == new.key }) else { continue }
            job.stored = new
            if new.isInBatch, new.pendingAction != nil, old?.pendingAction == nil { count("changes that waited") }
            guard old?.state != new.state, new.state != .waiting else { continue }
            let event = new.reason?.rawValue ?? new.state.rawValue
            log("\(job.number) \(event)")
            count(event)
            let isAllowed =
                switch event {
                case "delivered": job.wasAccepted
                case "rejected": job.wasRefused
                case "operator": job.commands.contains("cancel")
                case "held": job.commands.contains("hold")
                case "replaced": job.options.replace != nil
                case "expired": job.options.expire != nil
                default: false
                }
            check(isAllowed, "\(job.number) became \(event) without cause")
            let isInDoubtfulBatch = job.doubtfulKey != nil && job.doubtfulKey != job.options.key
            check(
                event == "delivered" || !isInDoubtfulBatch, "\(job.number) became \(event) before its batch's outcome")
        }
    }
}

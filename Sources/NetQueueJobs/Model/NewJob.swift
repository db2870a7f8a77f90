import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A request to be queued. The command, the library, gateways and imports all describe one with this type.
package struct NewJob: Sendable {
    /// What happened to a job before this queue had it: in the queue that exported it, or in a gateway's own attempt.
    /// Such a job is skipped if its key is known, whatever its content.
    package struct PriorState: Sendable {
        package var state = JobState.waiting
        package var reason: EndReason?
        package var note: String?
        package var attempts = 0
        /// The attempts before its last retry, which no longer count against it.
        package var attemptsBeforeRetry = 0
        /// Whether a newer job had its replace tag. That job is missing from an export if it was delivered.
        package var isSuperseded = false
        package var createdAt: Date?
        package var lastAttempt: QueuedJob.Attempt?
        package var packing: PriorPacking?
        /// A captive portal's answer to it. It is stored, so that a GET and not this job tests whether the portal has gone.
        package var portalAnswer: RawResponse?

        package init() {}
    }

    private static let hexDigits = Array("0123456789abcdef".utf8)

    package var method: HTTPMethod
    package var target: JobTarget
    package var headers: Headers
    package var body: RawBody
    package var options: JobOptions
    package var priorState: PriorState?
    /// Set if its caller waits for the answer: the headers that tell that caller from another with the same key.
    var callerHeaders: [Header.Name]?

    package init(
        _ method: HTTPMethod, _ target: JobTarget, headers: Headers = Headers(), body: RawBody = .empty,
        options: JobOptions = JobOptions()
    ) {
        self.method = method
        self.target = target
        self.headers = headers
        self.body = body
        self.options = options
    }

    /// What the queue will count against its limits, if the body's length is known.
    package var storedSize: Int {
        storedSize(body: body.length ?? 0, payload: Payload(headers: headers, inlineBody: Data()))
    }

    func storedSize(_ admission: Admission) -> Int { storedSize(body: admission.body.size, payload: admission.payload) }

    private func storedSize(body: Int, payload: Payload) -> Int {
        QueuedJob.size(body: body, payload: payload, path: target.path, options: options)
    }

    /// Removes the headers that belong to one hop, takes a key from its header, and throws if the rest cannot be sent.
    package mutating func normalize() throws {
        // The answer to a TRACE would hold the credential that was attached, and is stored for anyone to read.
        let isRefused = ["CONNECT", "TRACE", "TRACK"].contains(where: method.rawValue.equalsIgnoringCase)
        guard method.rawValue.isToken, !isRefused else {
            throw InputError("\(method.rawValue.quoted) is not a method that can be queued")
        }
        try RawURL.validate(target: target.path)
        // A base is never as long as half the limit, so it is formatted and measured only for a long path.
        let pathSize = target.path.utf8.count
        guard pathSize <= Limits.target / 2 || target.base.description.utf8.count + pathSize <= Limits.target else {
            throw QueueError.tooLarge("the target is longer than the limit of \(Limits.target.asByteSize)")
        }
        for header in headers { try header.validate() }
        try Self.checkSize(of: headers)
        if options.key == nil, let key = headers[.idempotencyKey] {
            try options.set(.key, to: key, named: "Idempotency-Key")
        }
        headers.removeHopByHop()
        headers.removeAll { $0.name.isSetByQueue }
        try options.validate()
        if options.isTransfer { try validateTransfer() }
        if let length = body.length, length > Limits.requestBody { throw QueueError.bodyTooLarge }
        if options.publicOnly, case .upstream(let name) = target.base {
            throw InputError("a public-only job needs a URL, and cannot name the upstream \(name.quoted)")
        }
    }

    static func checkSize(of headers: Headers) throws {
        guard headers.reduce(0, { $0 + $1.name.rawValue.utf8.count + $1.value.utf8.count + 4 }) <= Limits.headers else {
            throw QueueError.tooLarge("the headers are larger than the limit of \(Limits.headers.asByteSize)")
        }
    }

    /// A version 7 UUID (RFC 9562). It starts with the time, so new keys share a page of the store's index.
    package static func makeKey(at date: Date) -> String {
        let entropy = SecureRandom()
        let high = UInt64(truncatingIfNeeded: date.milliseconds) << 16 | 0x7000 | entropy.next() >> 52
        return uuid(high: high, low: 1 << 63 | entropy.next() >> 2)
    }

    static func uuid(high: UInt64, low: UInt64) -> String {
        let hexDigits = hexDigits
        return String(unsafeUninitializedCapacity: 36) { text in
            var bits = UInt128(high) << 64 | UInt128(low)
            for index in (0..<36).reversed() {
                if index == 8 || index == 13 || index == 18 || index == 23 {
                    text[index] = UInt8(ascii: "-")
                    continue
                }
                // From a table, since a branch on each random digit would be mispredicted.
                text[index] = hexDigits[Int(truncatingIfNeeded: bits) & 15]
                bits >>= 4
            }
            return 36
        }
    }
}

extension Header.Name {
    /// Whether each attempt gets this header from the queue or the transport, whatever the caller wrote.
    package var isSetByQueue: Bool {
        self == .host || self == .contentLength || self == .expect || self == .idempotencyKey
    }
}

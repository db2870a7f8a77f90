import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// The responses that one identity has for one URL, one for each `Vary` variant. A record is one storage item.
struct CacheRecord {
    /// Version 2 added joined bodies. A record without one is written as version 1, which older releases can read.
    private static let newestVersion = 2
    private static let maxVariants = 16

    /// For listings, with the values of its query masked.
    let url: String
    let identity: String?
    /// Newest first.
    var variants: [StoredResponse] = []

    var chunkedBodies: [ChunkedBody] { variants.flatMap(\.body.chunkedBodies) }

    /// Adds a response and removes those that it supersedes. A 206 never replaces a complete response.
    mutating func add(_ response: StoredResponse, superseding matches: (StoredResponse) -> Bool) {
        variants.removeAll { old in
            guard matches(old) else { return false }
            return response.status != 206
                || (old.status == 206 && old.headers[.contentRange] == response.headers[.contentRange])
        }
        variants.insert(response, at: 0)
        if variants.count > Self.maxVariants {
            variants.remove(at: variants.lastIndex { $0.status == 206 } ?? variants.count - 1)
        }
    }

    /// What is left after a write to its URL: the responses that are kept for offline use, as fallbacks only.
    var invalidated: CacheRecord {
        var record = self
        record.variants.removeAll { !$0.isKeptForOffline }
        for position in record.variants.indices { record.variants[position].isFallbackOnly = true }
        return record
    }

    /// Makes the responses that arrived by a time fallbacks only, or removes them. Returns whether that changed any.
    mutating func outdate(arrivedBy time: Int, removing: Bool) -> Bool {
        var hasChanged = false
        variants = variants.compactMap { old in
            guard old.arrival.wall <= time else { return old }
            let new = removing ? nil : old.outdated
            hasChanged = hasChanged || new == nil || !old.isFallbackOnly || new?.headers.count != old.headers.count
            return new
        }
        return hasChanged
    }

    /// Whether a write to its URL would leave it as it is.
    var isInvalidated: Bool { variants.allSatisfy { $0.isKeptForOffline && $0.isFallbackOnly } }

    func encoded(for key: CacheKey, bootID: String) -> Data {
        let hasJoinedBody = variants.contains { if case .joined = $0.body { true } else { false } }
        var writer = RecordWriter(version: hasJoinedBody ? 2 : 1)
        writer.write(key.resource)
        writer.write(key.owner)
        writer.write(url)
        writer.write(optional: identity)
        writer.write(bootID)
        writer.write(variants) { $1.write(to: &$0) }
        return writer.checkedData
    }
}

extension CacheRecord {
    /// Throws if the data is damaged, or belongs under another key.
    init(decoding data: Data, for key: CacheKey, time: any TimeSource) throws {
        var reader = try RecordReader(checked: data, version: Self.newestVersion)
        guard try CacheKey(resource: reader.digest(), owner: reader.digest()) == key else { throw RecordError.damaged }
        url = try reader.string()
        identity = try reader.optionalString()
        let bootID = try reader.string()
        variants = try reader.list { try StoredResponse(from: &$0, bootID: bootID, time: time) }
    }
}

/// Both clocks at one instant, in milliseconds. Ages use `uptime`, so a step of the wall clock does not change them.
struct ClockReading {
    let wall: Int
    let uptime: Int
}

extension TimeSource {
    var reading: ClockReading { ClockReading(wall: now.milliseconds, uptime: uptime.milliseconds) }
}

/// One response in the cache. The files in Decisions/ extend it with the rules for using it.
struct StoredResponse {
    /// Random, and new after each revalidation, so that an update can tell whether its response was already replaced.
    let id: Int
    let status: Int
    /// Without `Age`, `Content-Length` and `Set-Cookie`, which ``ConstructedResponse`` adds for each use.
    private(set) var headers: Headers
    /// `Set-Cookie` lines can hold a session's token, so they are never written to storage.
    let cookies: [Header]
    let selector: VariantSelector
    /// For a 206, the `Range` that it answered. Nil if it broke off, or was joined from several.
    var requestedRange: String?
    let arrival: ClockReading
    /// In milliseconds.
    let initialAge: Int
    let isShared: Bool
    let freshness: Freshness
    let isKeptForOffline: Bool
    /// Whether it needs validation unless the server is out of reach, as after a write to its URL.
    var isFallbackOnly = false
    var body = CachedBody.inline(Data())

    /// The age in seconds (RFC 9111, section 4.2.3).
    func age(at uptime: Duration) -> Int { (initialAge + max(0, uptime.milliseconds - arrival.uptime)) / 1000 }

    /// What is left of it once its resource has changed, or nil if it could not be served offline then.
    fileprivate var outdated: StoredResponse? {
        let allowsStale = !freshness.needsValidation && !freshness.forbidsStale
        guard (200..<300).contains(status), isKeptForOffline || allowsStale else { return nil }
        var outdated = self
        outdated.isFallbackOnly = true
        // Its resolution is a second, so a server could confirm it in spite of the change.
        outdated.headers[.lastModified] = nil
        return outdated
    }

    var isFreshOnArrival: Bool { ttl(atAge: initialAge / 1000) > 0 }

    func uptime(atAge age: Int) -> Duration { .milliseconds(arrival.uptime + age * 1000 - initialAge) }

    /// The seconds for which it can still be served without validation; zero or less if it cannot.
    func ttl(atAge age: Int) -> Int { (isFallbackOnly || freshness.needsValidation ? 0 : freshness.lifetime) - age }

    /// Prepares a response for storing, without its body (RFC 9111, section 3.1).
    init(_ response: RawResponse, to request: RawRequest, sent: ClockReading, arrival: ClockReading, salt: Data) {
        var headers = response.headers
        isShared = request.cacheRules.isShared
        let directives = Directives(response: headers, isShared: isShared)
        if !headers.contains(.date) { headers[.date] = HTTPDate.format(Date(milliseconds: arrival.wall)) }
        id = .random(in: .min ... .max)
        status = response.status
        selector = VariantSelector(response: headers, to: request, salt: salt)
        requestedRange = status == 206 ? request.headers[.range] : nil
        self.arrival = arrival
        initialAge = Freshness.initialAge(of: headers, receivedAt: arrival.wall, delay: arrival.uptime - sent.uptime)
        freshness = Freshness(
            status: status, headers: headers, directives: directives, isShared: isShared, receivedAt: arrival.wall)
        isKeptForOffline = request.cacheRules.keepsForOffline

        let withheld = directives.uncachedFields + (isShared ? directives.privateFields : [])
        headers.removeHopByHop()
        headers.removeAll { $0.name == .age || $0.name == .contentLength || withheld.contains($0.name) }
        let isForJar = request.callerHeaders != nil
        cookies = freshness.isExplicit && !isForJar ? headers.filter { $0.name == .setCookie } : []
        headers[.setCookie] = nil
        self.headers = headers
    }

    /// Reads a response that was written during the boot `bootID`.
    init(from reader: inout RecordReader, bootID: String, time: any TimeSource) throws {
        id = try reader.int()
        status = try reader.int()
        headers = try reader.headers()
        cookies = []
        selector = try VariantSelector(from: &reader)
        requestedRange = try reader.optionalString()
        let written = ClockReading(wall: try reader.boundedInt(), uptime: try reader.boundedInt())
        initialAge = try reader.boundedInt()
        isShared = try reader.bool()
        isKeptForOffline = try reader.bool()
        isFallbackOnly = try reader.bool()
        body = try CachedBody(from: &reader)
        freshness = Freshness(
            status: status, headers: headers, directives: Directives(response: headers, isShared: isShared),
            isShared: isShared, receivedAt: written.wall)

        guard bootID != time.bootID else {
            arrival = written
            return
        }
        // Uptime restarts at a reboot, so the wall clock gives the age. If that went back, the response is stale.
        let now = time.reading
        let elapsed = now.wall >= written.wall ? now.wall - written.wall : freshness.lifetime * 1000
        arrival = ClockReading(wall: written.wall, uptime: now.uptime - elapsed)
    }

    func write(to writer: inout RecordWriter) {
        writer.write(id)
        writer.write(status)
        writer.write(headers)
        selector.write(to: &writer)
        writer.write(optional: requestedRange)
        for number in [arrival.wall, arrival.uptime, initialAge] { writer.write(number) }
        for flag in [isShared, isKeptForOffline, isFallbackOnly] { writer.write(flag) }
        body.write(to: &writer)
    }
}

extension RecordReader {
    /// Reads an integer, and rejects one so large that arithmetic on it could overflow.
    mutating func boundedInt() throws -> Int {
        let value = try int()
        guard value.magnitude < 1 << 52 else { throw RecordError.damaged }
        return value
    }
}

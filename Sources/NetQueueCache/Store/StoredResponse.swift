import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// A moment by both clocks, in milliseconds. Ages follow `uptime`, so a step of the wall clock does not change them.
struct Moment {
    let wall: Int
    let uptime: Int
}

extension TimeSource {
    var moment: Moment { Moment(wall: now.milliseconds, uptime: uptime.milliseconds) }
}

/// One response in the cache.
struct StoredResponse {
    /// Tells this response from every other, including itself before a revalidation.
    let id: Int
    let status: Int
    /// Without those that are worked out for each use: `Age`, `Content-Length` and `Set-Cookie`.
    let headers: Headers
    /// `Set-Cookie` lines can hold a session's token, so they are never written to storage.
    let cookies: [Header]
    let selector: VariantSelector
    /// For a 206, the `Range` that it answered.
    let askedRange: String?
    let arrival: Moment
    /// In milliseconds.
    let initialAge: Int
    let isShared: Bool
    let freshness: Freshness
    let isKeptForOffline: Bool
    /// Set if it is only a stand-in for a server out of reach, as after a write to its URL.
    var isUnvalidated: Bool
    var body = StoredBody.inline(Data())

    /// The age in seconds (RFC 9111, section 4.2.3).
    func age(at uptime: Duration) -> Int { (initialAge + max(0, uptime.milliseconds - arrival.uptime)) / 1000 }

    func uptime(atAge age: Int) -> Duration { .milliseconds(arrival.uptime + age * 1000 - initialAge) }

    /// For how many more seconds it can be used without asking; zero or less if it cannot.
    func ttl(atAge age: Int) -> Int { (isUnvalidated || freshness.needsValidation ? 0 : freshness.lifetime) - age }
}

extension StoredResponse {
    /// Prepares a response for storing, without its body (RFC 9111, section 3.1).
    init(_ response: RawResponse, to request: RawRequest, sent: Moment, arrival: Moment, salt: Data) {
        var headers = response.headers
        isShared = request.cacheRules.isShared
        let directives = Directives(response: headers, isShared: isShared)
        if !headers.contains(.date) { headers[.date] = HTTPDate.format(Date(milliseconds: arrival.wall)) }
        id = .random(in: .min ... .max)
        status = response.status
        selector = VariantSelector(response: headers, to: request, salt: salt)
        askedRange = status == 206 ? request.headers[.range] : nil
        self.arrival = arrival
        initialAge = Freshness.initialAge(of: headers, receivedAt: arrival.wall, delay: arrival.uptime - sent.uptime)
        freshness = Freshness(
            status: status, headers: headers, directives: directives, isShared: isShared, receivedAt: arrival.wall)
        isKeptForOffline = request.cacheRules.keepsForOffline
        isUnvalidated = false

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
        askedRange = try reader.optionalString()
        let written = Moment(wall: try reader.quantity(), uptime: try reader.quantity())
        initialAge = try reader.quantity()
        isShared = try reader.bool()
        isKeptForOffline = try reader.bool()
        isUnvalidated = try reader.bool()
        body = try StoredBody(from: &reader)
        freshness = Freshness(
            status: status, headers: headers, directives: Directives(response: headers, isShared: isShared),
            isShared: isShared, receivedAt: written.wall)

        // After a reboot only the wall clock can tell. If it went back, the age is unknown and counts as stale.
        let now = time.moment
        let elapsed = now.wall >= written.wall ? now.wall - written.wall : freshness.lifetime * 1000
        arrival = bootID == time.bootID ? written : Moment(wall: written.wall, uptime: now.uptime - elapsed)
    }

    func write(to writer: inout RecordWriter) {
        writer.write(id)
        writer.write(status)
        writer.write(headers)
        selector.write(to: &writer)
        writer.write(optional: askedRange)
        for number in [arrival.wall, arrival.uptime, initialAge] { writer.write(number) }
        for flag in [isShared, isKeptForOffline, isUnvalidated] { writer.write(flag) }
        body.write(to: &writer)
    }
}

extension RecordReader {
    /// Reads a number that is small enough to calculate with.
    mutating func quantity() throws -> Int {
        let value = try int()
        guard value.magnitude < 1 << 52 else { throw RecordError.damaged }
        return value
    }
}

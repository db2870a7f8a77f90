import FoundationEssentials
import NetQueueCore

/// The response that one request gets from a stored one: a 304, a range or all of it (RFC 9111, section 4). An inline
/// body is included; ``CacheRead`` attaches a chunked one.
struct ConstructedResponse {
    /// The stored headers that a 304 repeats (RFC 9110, section 15.4.5).
    private static let notModifiedFields: [Header.Name] = [
        .cacheControl, .cdnCacheControl, .contentLocation, .date, .eTag, .expires, .lastModified, .vary,
    ]

    var response: RawResponse
    /// The range of the stored body that the response carries.
    let bytes: Range<Int>

    /// `age` is in seconds. `cookies` are the `Set-Cookie` lines that the server sent just now, if it was asked.
    init(from stored: StoredResponse, for request: RawRequest, age: Int, status: CacheStatus, cookies: [Header] = []) {
        var response = RawResponse(status: stored.status, headers: stored.headers)
        if stored.isKeptForOffline { response.takeWriteStamp() }
        var bytes = 0..<0
        if stored.isNotModified(for: request.headers) {
            response.status = 304
            response.headers.removeAll { !Self.notModifiedFields.contains($0.name) }
            if stored.status == 200 { response.headers.append(Header(.contentLength, String(stored.body.length))) }
        } else {
            switch stored.rangeSelection(for: request) {
            case .whole, .missing:
                bytes = 0..<stored.body.length
            case .range(let range, let offset, let total):
                bytes = range
                response.status = 206
                response.headers[.contentRange] =
                    "bytes \(offset + range.lowerBound)-\(offset + range.upperBound - 1)/\(total)"
            case .unsatisfiable:
                response = RawResponse(status: 416, headers: [.contentRange: "bytes */\(stored.body.length)"])
            }
            if response.status != 204 { response.headers.append(Header(.contentLength, String(bytes.count))) }
        }

        let ttl = stored.ttl(atAge: age)
        switch status {
        case .consulted(_, status: ..<400): response.source = .revalidated
        default: response.source = ttl > 0 ? .cache : .stale
        }
        // Stored cookies are replayed only while the response is fresh, so that they cannot overwrite newer ones.
        for cookie in response.source == .cache ? stored.cookies : cookies { response.headers.append(cookie) }
        response.headers.append(Header(.age, String(age)))
        response.headers.append(status.header(ttl: response.source == .stale ? min(ttl, -1) : ttl))
        response.age = .seconds(age)
        if request.method == .head { bytes = 0..<0 }
        if case .inline(let data) = stored.body {
            response.body = RawBody(bytes.count == data.count ? data : data.subdata(in: bytes))
        }
        self.response = response
        self.bytes = bytes
    }
}

/// What the cache did with a request, as reported in the `Cache-Status` header (RFC 9211).
package enum CacheStatus: Equatable, Sendable {
    /// Why a request went on to the server.
    package enum Reason: String, Sendable {
        case bypass, method, request, stale, partial
        case uriMiss = "uri-miss"
        case varyMiss = "vary-miss"
    }

    /// Answered from storage.
    case hit
    /// Answered from storage because the server is out of reach.
    case offline
    /// Answered with the response that a concurrent request has just fetched.
    case collapsed(Reason)
    case forwarded(Reason, isStored: Bool)
    /// Answered from storage after the server returned `status`, which is a successful validation or an error.
    case consulted(Reason, status: Int)
    /// The server is out of reach, and no stored response may be used instead.
    case unavailable

    /// The header. `ttl` is the number of seconds for which the response stays fresh, negative if it is stale.
    package func header(ttl: Int? = nil) -> Header {
        let parameters =
            switch self {
            case .hit, .offline: "hit"
            case .collapsed(let reason): "fwd=\(reason.rawValue); collapsed"
            case .forwarded(let reason, let isStored): "fwd=\(reason.rawValue)\(isStored ? "; stored" : "")"
            case .consulted(let reason, let status): "fwd=\(reason.rawValue); fwd-status=\(status)"
            case .unavailable: "fwd=miss"
            }
        let detail = self == .offline || self == .unavailable ? "; detail=offline" : ""
        return Header(.cacheStatus, "netqueue; \(parameters)\(ttl.map { "; ttl=\($0)" } ?? "")\(detail)")
    }
}

import FoundationEssentials
import NetQueueCore

/// A stored response as one request gets it. A body that is not in memory is still to be attached.
struct Presentation {
    /// What a 304 repeats of the response that it stands for (RFC 9110, section 15.4.5).
    private static let notModifiedFields: [Header.Name] = [
        .cacheControl, .cdnCacheControl, .contentLocation, .date, .eTag, .expires, .lastModified, .vary,
    ]

    var response: RawResponse
    /// The bytes of the stored body that go with it.
    let bytes: Range<Int>

    /// `age` is in seconds. `cookies` are the `Set-Cookie` lines that the server sent just now, if it was asked.
    init(of stored: StoredResponse, to request: RawRequest, age: Int, status: CacheStatus, cookies: [Header] = []) {
        var response = RawResponse(status: stored.status, headers: stored.headers)
        var bytes = 0..<0
        if stored.isKnown(toSenderOf: request.headers) {
            response.status = 304
            response.headers.removeAll { !Self.notModifiedFields.contains($0.name) }
            if stored.status == 200 { response.headers.append(Header(.contentLength, String(stored.body.length))) }
        } else {
            switch stored.excerpt(for: request) {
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
        // An old cookie must not overwrite a newer one, so it is repeated only for as long as the server said.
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

import NetQueueCore

/// A run of a representation's bytes, which can be joined with others of the same version (RFC 9111, section 3.4).
///
/// ``PendingEntry`` joins each new part with the stored ones that it touches. So a record holds one 206 for each
/// unbroken run, or a 200 once every byte is there, and a lookup never has to combine responses.
struct StoredPart {
    /// Bounds a record's size, and the work of adding to it.
    private static let maxSegments = 512

    private(set) var headers: Headers
    private(set) var body: CachedBody
    private var range: Range<Int>
    private let total: Int
    private let validator: String

    /// The part that `body` is, being the first bytes of a 206, or of a 200 of `length` bytes. Nil if its place or its
    /// version is unknown.
    init?(status: Int, headers: Headers, length: Int?, body: CachedBody) {
        let announced = status == 206 ? ContentRange(headers: headers) : nil
        guard let total = status == 200 ? length : announced?.total, let validator = headers.strongValidator,
            body.length > 0, body.length <= announced?.range.count ?? total
        else { return nil }
        let start = announced?.range.lowerBound ?? 0
        range = start..<start + body.length
        self.headers = headers
        self.body = body
        self.total = total
        self.validator = validator
    }

    /// The head of the response that has exactly these bytes.
    var response: RawResponse {
        let isWhole = range.count == total
        var response = RawResponse(status: isWhole ? 200 : 206, headers: headers)
        response.headers[.contentRange] = isWhole ? nil : "bytes \(range.lowerBound)-\(range.upperBound - 1)/\(total)"
        return response
    }

    /// Adds the bytes of an older 206, if it is of the same version and overlaps or adjoins this part. The result may
    /// take up to `limit` bytes of storage. Returns whether it was joined.
    mutating func join(_ stored: StoredResponse, limit: Int) -> Bool {
        guard stored.status == 206,
            let older = StoredPart(status: 206, headers: stored.headers, length: nil, body: stored.body),
            older.validator == validator, older.total == total,
            [nil, older.headers[.contentEncoding]].contains(headers[.contentEncoding]),
            older.range.lowerBound <= range.upperBound, range.lowerBound <= older.range.upperBound
        else { return false }

        let before = older.segments(in: 0..<range.lowerBound)
        let after = older.segments(in: range.upperBound..<total)
        let segments = before + self.segments(in: range) + after
        let joined = CachedBody(joining: segments)
        guard segments.count <= Self.maxSegments, joined.storedSize <= limit else { return false }
        body = joined
        range = min(range.lowerBound, older.range.lowerBound)..<max(range.upperBound, older.range.upperBound)
        headers = stored.headers(updatedBy: headers)
        return true
    }

    /// What this part has of `wanted`, which counts from the start of the representation.
    private func segments(in wanted: Range<Int>) -> [CachedBody.Segment] {
        let held = wanted.clamped(to: range)
        return body.segments(in: held.lowerBound - range.lowerBound..<held.upperBound - range.lowerBound)
    }
}

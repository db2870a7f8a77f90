import NetQueueCore

/// Where the body of a stored 206 lies in the whole (RFC 9111, section 3.3).
struct StoredPart: Equatable {
    /// The bytes that the server announced. A body that falls short of them holds their beginning.
    let range: Range<Int>
    let total: Int

    /// Reads "bytes 4-9/10".
    init?(headers: Headers) {
        guard let (unit, rest) = headers[.contentRange]?.cut(at: " "), unit.equalsIgnoringCase("bytes"),
            let (span, size) = rest.cut(at: "/"), let (from, to) = span.cut(at: "-"),
            let first = Int(digits: from.utf8), let last = Int(digits: to.utf8), let total = Int(digits: size.utf8),
            first <= last, last < total
        else { return nil }
        range = first..<last + 1
        self.total = total
    }
}

/// How much of a stored response answers a request (RFC 9110, section 14).
enum Excerpt: Equatable {
    /// All that is stored, as it is.
    case whole
    /// `bytes` count from the start of the stored body, which itself begins at `offset` of `total`.
    case range(bytes: Range<Int>, offset: Int, total: Int)
    case unsatisfiable
    /// Only a part is stored, and it does not hold what is asked for.
    case missing
}

extension StoredResponse {
    func excerpt(for request: RawRequest) -> Excerpt {
        let part = status == 206 ? StoredPart(headers: headers) : nil
        let total = part?.total ?? body.length
        guard status == 200 || part != nil, request.method == .get, let value = request.headers[.range],
            meetsIfRange(of: request.headers), let asked = Self.range(value, of: total)
        else { return status == 206 ? .missing : .whole }

        guard let part else { return asked.isEmpty ? .unsatisfiable : .range(bytes: asked, offset: 0, total: total) }
        // A server may send more or less than was asked for, and the same question gets the same answer.
        if value == askedRange { return .whole }
        let offset = part.range.lowerBound
        guard !asked.isEmpty, asked.clamped(to: part.range) == asked else { return .missing }
        let bytes = (asked.lowerBound - offset..<asked.upperBound - offset).clamped(to: 0..<body.length)
        return bytes.isEmpty ? .missing : .range(bytes: bytes, offset: offset, total: total)
    }

    /// The bytes that a `Range` asks for; none if it lies past the end. Nil if it is to be ignored, as several are.
    private static func range(_ value: String, of total: Int) -> Range<Int>? {
        guard total > 0, let (unit, rest) = value.cut(at: "="), unit.equalsIgnoringCase("bytes"),
            let (from, to) = rest.trimmed.cut(at: "-")
        else { return nil }
        if from.isEmpty { return Int(digits: to.utf8).map { total - min($0, total)..<total } }
        guard let first = Int(digits: from.utf8), let last = to.isEmpty ? .max : Int(digits: to.utf8), first <= last
        else { return nil }
        return min(first, total)..<min(last, total - 1) + 1
    }
}

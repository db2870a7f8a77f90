import NetQueueSystem

/// The `Content-Range` of a 206: where its body lies in the complete representation (RFC 9111, section 3.3).
package struct ContentRange: Equatable, Sendable {
    /// The bytes that the server announced. A shorter body holds the first of them.
    package let range: Range<Int>
    package let total: Int

    /// Reads "bytes 4-9/10".
    package init?(headers: Headers) {
        guard let (unit, rest) = headers["Content-Range"]?.cut(at: " "), unit.equalsIgnoringCase("bytes"),
            let (span, size) = rest.cut(at: "/"), let (from, to) = span.cut(at: "-"),
            let first = Int(digits: from.utf8), let last = Int(digits: to.utf8), let total = Int(digits: size.utf8),
            first <= last, last < total
        else { return nil }
        range = first..<last + 1
        self.total = total
    }
}

/// Identifies the version of a file whose start has been received, so that only the rest of that same version is
/// ever added to it (RFC 9110, sections 13.1.5 and 15.3.7.3). It does no I/O.
package struct ResumePoint: Equatable, Sendable {
    /// What an answer to ``ask(from:in:)`` means for the bytes that are kept.
    package enum Decision: Equatable, Sendable {
        /// Its body continues them, once the first `skipping` bytes are dropped. It may end before `total`.
        case append(skipping: Int, total: Int)
        /// Its body is the whole file, and takes their place.
        case replace
        /// It is of no use, and neither are they. The whole file must be asked for.
        case startAgain
        /// It says nothing about the file, as with an error. They stay.
        case unrelated
    }

    /// A file that was this old when it was sent cannot have changed twice within its `Last-Modified` second, even if
    /// the server's clocks differ a little (RFC 9110, section 8.8.2.2).
    private static let strongDateAge = 60.0

    /// A strong entity tag, or else a `Last-Modified` date.
    package let validator: String
    /// The file's length, if the server has given it.
    package var total: Int?

    /// Nil unless the response is a whole file that has a strong validator, with its bytes as the server sent them.
    package init?(_ response: RawResponse) {
        guard response.status == 200, !response.wasDecoded else { return nil }
        let headers = response.headers
        if let tag = headers[.eTag] {
            guard tag.hasPrefix("\"") else { return nil }
            validator = tag
        } else {
            guard let text = headers["Last-Modified"], let modified = HTTPDate.parse(text),
                let date = headers[.date].flatMap(HTTPDate.parse),
                date.timeIntervalSince(modified) >= Self.strongDateAge
            else { return nil }
            validator = text
        }
        total = response.body.length
    }

    package init(from reader: inout RecordReader) throws {
        validator = try reader.string()
        total = try reader.optionalInt()
    }

    package func write(to writer: inout RecordWriter) {
        writer.write(validator)
        writer.write(optional: total)
    }

    /// Asks for the bytes from `offset` on if the file is unchanged, and otherwise for all of it.
    package func ask(from offset: Int, in headers: inout Headers) {
        headers["Range"] = "bytes=\(offset)-"
        headers["If-Range"] = validator
    }

    /// A 206 is checked against the validator too, since some servers honour `Range` and ignore `If-Range`.
    package func decision(on response: RawResponse, from offset: Int) -> Decision {
        switch response.status {
        case 206:
            guard let part = ContentRange(headers: response.headers), part.range.contains(offset),
                total ?? part.total == part.total, response.body.length ?? part.range.count == part.range.count,
                isSameVersion(response.headers)
            else { return .startAgain }
            return .append(skipping: offset - part.range.lowerBound, total: part.total)
        case 412, 416: return .startAgain
        case 200..<300: return .replace
        default: return .unrelated
        }
    }

    /// A 206 must repeat the entity tag, but may leave the date out.
    private func isSameVersion(_ headers: Headers) -> Bool {
        validator.hasPrefix("\"") ? headers[.eTag] == validator : headers["Last-Modified"] ?? validator == validator
    }
}

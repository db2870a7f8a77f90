import NetQueueCore

/// Which bytes of a stored response answer a request (RFC 9110, section 14).
enum RangeSelection: Equatable {
    /// The stored response, unchanged.
    case whole
    /// `bytes` count from the start of the stored body, which itself begins at `offset` of `total`.
    case range(bytes: Range<Int>, offset: Int, total: Int)
    case unsatisfiable
    /// Only a part is stored, and it does not hold what is asked for.
    case missing
}

extension StoredResponse {
    func rangeSelection(for request: RawRequest) -> RangeSelection {
        let part = status == 206 ? ContentRange(headers: headers) : nil
        let total = part?.total ?? body.length
        guard status == 200 || part != nil, request.method == .get, let value = request.headers[.range],
            meetsIfRange(of: request.headers), let requested = Self.range(value, of: total)
        else { return status == 206 ? .missing : .whole }

        guard let part else {
            return requested.isEmpty ? .unsatisfiable : .range(bytes: requested, offset: 0, total: total)
        }
        // A server may send more or less than was requested, so an identical `Range` gets the stored 206 unchanged.
        if value == requestedRange { return .whole }
        let offset = part.range.lowerBound
        guard !requested.isEmpty, requested.clamped(to: part.range) == requested else { return .missing }
        let bytes = (requested.lowerBound - offset..<requested.upperBound - offset).clamped(to: 0..<body.length)
        return bytes.isEmpty ? .missing : .range(bytes: bytes, offset: offset, total: total)
    }

    /// Parses a `Range`. Empty if it lies past the end; nil if it must be ignored, as a list of ranges is.
    private static func range(_ value: String, of total: Int) -> Range<Int>? {
        guard total > 0, let (unit, rest) = value.cut(at: "="), unit.equalsIgnoringCase("bytes"),
            let (from, to) = rest.trimmed.cut(at: "-")
        else { return nil }
        if from.isEmpty { return Int(digits: to.utf8).map { total - min($0, total)..<total } }
        guard let first = Int(digits: from.utf8), let last = to.isEmpty ? .max : Int(digits: to.utf8), first <= last
        else { return nil }
        return min(first, total)..<min(last, total - 1) + 1
    }

    /// Whether this 206 starts at byte 0 and has the strong validator that combining needs (RFC 9111, section 3.4).
    var isCompletable: Bool {
        guard status == 206, let part = ContentRange(headers: headers) else { return false }
        return part.range == 0..<body.length && body.length < part.total && headers.strongValidator != nil
    }

    /// Asks for the bytes after this part. `If-Range` makes the server send everything if the resource has changed.
    func remainderRequest(for request: RawRequest) -> RawRequest {
        var request = request
        request.headers[.range] = "bytes=\(body.length)-"
        request.headers[.ifRange] = headers.strongValidator
        return request
    }

    /// Whether an answer holds exactly the bytes that this part lacks.
    func isCompleted(by answer: RawResponse) -> Bool {
        guard answer.status == 206, let ours = ContentRange(headers: headers),
            let theirs = ContentRange(headers: answer.headers)
        else { return false }
        return theirs.total == ours.total && theirs.range == ours.range.upperBound..<ours.total
            && answer.body.length == theirs.range.count && answer.headers[.eTag] == headers[.eTag]
            && (headers.contains(.eTag) || [nil, headers[.lastModified]].contains(answer.headers[.lastModified]))
            && [nil, headers[.contentEncoding]].contains(answer.headers[.contentEncoding])
    }

    /// Builds a 200 from this part's body, `start`, and the answer that completes it.
    func combining(_ start: RawBody, with rest: RawResponse) -> RawResponse {
        let length = body.length + (rest.body.length ?? 0)
        var whole = RawResponse(
            status: 200, headers: headers(updatedBy: rest.headers),
            body: RawBody(stream: JoinedStream([start, rest.body]), length: length))
        whole.headers[.contentRange] = nil
        whole.headers[.contentLength] = String(length)
        return whole
    }
}

extension RawResponse {
    /// Turns a 206 that holds every byte, as media players request, into a 200 (RFC 9110, section 15.3.7.3).
    func promotedToWhole(answering request: RawRequest) -> RawResponse {
        // After an If-Range, a server leaves out the headers that the caller has already.
        guard status == 206, !request.headers.contains(.ifRange), let part = ContentRange(headers: headers),
            part.range.count == part.total, body.length == part.total
        else { return self }
        var whole = self
        whole.status = 200
        whole.headers[.contentRange] = nil
        return whole
    }
}

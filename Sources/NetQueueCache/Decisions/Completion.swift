import NetQueueCore

// Making a whole of parts (RFC 9111, sections 3.3 and 3.4).

extension StoredResponse {
    /// Whether this is the start of a whole, with the strong tag that shows another part to belong with it.
    var isCompletable: Bool {
        guard status == 206, let part = StoredPart(headers: headers) else { return false }
        return part.range == 0..<body.length && body.length < part.total && headers[.eTag]?.hasPrefix("\"") == true
    }

    /// The request for what follows this part, or for the whole if that has changed.
    func completing(_ request: RawRequest) -> RawRequest {
        var request = request
        request.headers[.range] = "bytes=\(body.length)-"
        request.headers[.ifRange] = headers[.eTag]
        return request
    }

    /// Whether an answer holds exactly the bytes that this part lacks.
    func isCompleted(by answer: RawResponse) -> Bool {
        guard answer.status == 206, let ours = StoredPart(headers: headers),
            let theirs = StoredPart(headers: answer.headers)
        else { return false }
        return theirs.total == ours.total && theirs.range == ours.range.upperBound..<ours.total
            && answer.body.length == theirs.range.count && answer.headers[.eTag] == headers[.eTag]
            && [nil, headers[.contentEncoding]].contains(answer.headers[.contentEncoding])
    }

    /// The whole, from this part's bytes and the answer that completes it.
    func whole(startingWith start: RawBody, then rest: RawResponse) -> RawResponse {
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
    /// As a 200, if this is a 206 that holds every byte, as media players ask for (RFC 9110, section 15.3.7.3).
    func promotedToWhole(answering request: RawRequest) -> RawResponse {
        // After an If-Range, a server leaves out the headers that the caller has already.
        guard status == 206, !request.headers.contains(.ifRange), let part = StoredPart(headers: headers),
            part.range.count == part.total, body.length == part.total
        else { return self }
        var whole = self
        whole.status = 200
        whole.headers[.contentRange] = nil
        return whole
    }
}

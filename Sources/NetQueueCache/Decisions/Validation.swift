import NetQueueCore

// Conditional requests, both those that the cache makes and those that it answers (RFC 9111, section 4.3).

extension StoredResponse {
    /// The headers that describe the stored bytes, which an answer without those bytes cannot change (section 3.2).
    private static let bodyFields: [Header.Name] = [.contentLength, .contentEncoding, .contentRange]

    /// Puts this response's validators in place of the caller's, which the cache evaluates itself (section 4.3.1).
    func conditionalRequest(for request: RawRequest) -> RawRequest {
        var request = request
        request.headers[.ifNoneMatch] = nil
        request.headers[.ifModifiedSince] = headers.values(of: .lastModified).first
        if let tag = headers.first(where: { $0.name == .eTag }) {
            request.headers.append(Header(.ifNoneMatch, bytes: tag.valueBytes))
        }
        return request
    }

    /// Whether a 304 refers to this response (section 4.3.4). Tags are compared weakly, as compression weakens them.
    func isConfirmed(byNotModified answer: Headers) -> Bool {
        guard let theirs = answer[.eTag], let ours = headers[.eTag] else { return true }
        return theirs.opaqueTag == ours.opaqueTag
    }

    /// Whether the answer to a HEAD describes this response (section 4.3.5).
    func isConfirmed(byHead answer: Headers) -> Bool {
        // If the response may be outdated, as after a write, an equal length without a validator proves nothing.
        (answer.hasValidator || !isFallbackOnly)
            && [Header.Name.eTag, .lastModified].allSatisfy { answer[$0] == nil || answer[$0] == headers[$0] }
            && answer[.contentLength].map { Int(digits: $0.utf8) == body.length } != false
    }

    /// The stored headers, brought up to date by an answer that confirmed them (section 3.2).
    func headers(updatedBy answer: Headers) -> Headers {
        var answer = answer
        answer.removeHopByHop()
        let updates = answer.filter { !Self.bodyFields.contains($0.name) }
        return Headers(
            headers.filter { old in old.name != .date && !updates.contains { $0.name == old.name } } + updates)
    }

    /// Whether the caller's own conditions show that it has this response already (section 4.3.2).
    func isNotModified(for request: Headers) -> Bool {
        guard (200..<300).contains(status) else { return false }
        if let tags = request[.ifNoneMatch] {
            let ours = headers[.eTag]?.opaqueTag
            return tags.listMembers.contains { $0 == "*" || $0.opaqueTag == ours }
        }
        guard let since = request.date(.ifModifiedSince) else { return false }
        return headers.date(.lastModified) ?? headers.date(.date) ?? arrival.wall <= since
    }

    /// Whether the request's `If-Range`, if it has one, matches this response (RFC 9110, section 13.1.5).
    func meetsIfRange(of request: Headers) -> Bool {
        guard let condition = request[.ifRange] else { return true }
        if condition.hasPrefix("\"") { return condition == headers[.eTag] }
        // A date is a strong validator only once the second that it names had passed (section 8.8.2.2).
        guard let changed = headers.date(.lastModified), let date = headers.date(.date) else { return false }
        return request.date(.ifRange) == changed && date > changed
    }
}

extension String {
    /// The entity tag without `W/`, for the weak comparison (RFC 9110, section 8.8.3.2).
    fileprivate var opaqueTag: Substring { hasPrefix("W/") ? dropFirst(2) : self[...] }
}

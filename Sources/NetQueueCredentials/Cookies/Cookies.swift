import FoundationEssentials
import NetQueueCore

/// The cookies of a ``CookieJar`` or a cookie credential, oldest first, with the rules to store and send them. No I/O.
package struct Cookies: Equatable, Sendable {
    static let maxPerSite = 180
    static let maxCount = 3000
    static let maxBytes = 2 << 20

    private(set) var cookies: [Cookie]

    package init(_ cookies: [Cookie] = []) { self.cookies = cookies }

    /// The cookies that a request to `url` carries: longer paths first, then older ones (RFC 6265, section 5.4).
    func cookies(for url: RawURL, at now: Date) -> [Cookie] {
        let path = Data(url.path.utf8)
        return cookies.filter { !$0.isExpired(at: now) && $0.isSent(to: url.origin, path: path) }
            .sorted { $0.path.count > $1.path.count }
    }

    /// The request with these cookies added. One that the caller wrote wins over the jar's of that name.
    func adding(to request: RawRequest, at now: Date) -> RawRequest {
        var request = request
        request.callerHeaders = request.callerHeaders ?? request.headers
        let written = request.headers.filter { $0.name == .cookie }.map(\.valueBytes).filter { !$0.isEmpty }
        let taken = written.flatMap { $0.split(separator: UInt8(ascii: ";")) }.map { Cookie.nameAndValue(in: $0).name }
        let pairs = cookies(for: request.url, at: now).filter { !taken.contains($0.name) }
            .map { $0.name + "=".utf8 + $0.value }
        if pairs.isEmpty { return request }
        request.headers[.cookie] = nil
        request.headers.append(Header(.cookie, bytes: Data((written + pairs).joined(separator: "; ".utf8))))
        return request
    }

    /// Stores the cookies that a response from `url` sets.
    mutating func receive(_ lines: [Data], from url: RawURL, at now: Date) {
        cookies.removeAll { $0.isExpired(at: now) }
        for line in lines {
            guard let cookie = Cookie(setCookie: line, from: url, at: now),
                url.origin.isTrustworthy || !wouldShadowSecureCookie(cookie)
            else { continue }
            insert(cookie, at: now)
        }
        evict()
    }

    mutating func merge(_ other: Cookies, at now: Date) {
        cookies.removeAll { $0.isExpired(at: now) }
        for cookie in other.cookies { insert(cookie, at: now) }
        evict()
    }

    /// A replacement keeps the old cookie's position, and an expired one deletes it (RFC 6265, section 5.3).
    private mutating func insert(_ cookie: Cookie, at now: Date) {
        let index = cookies.firstIndex(where: cookie.replaces) ?? cookies.endIndex
        cookies.replaceSubrange(
            index..<min(index + 1, cookies.endIndex), with: cookie.isExpired(at: now) ? [] : [cookie])
    }

    /// Plain http may not replace or overlay what https set (RFC 6265bis, section 5.7).
    private func wouldShadowSecureCookie(_ new: Cookie) -> Bool {
        cookies.contains { old in
            old.isSecure && old.name == new.name && old.covers(path: new.path)
                && (CookieDomain.matches(old.domain, new.domain) || CookieDomain.matches(new.domain, old.domain))
        }
    }

    /// Enforces the limits, keeping secure cookies first and then the newest. A site over its limit loses only its own.
    private mutating func evict() {
        // A jar this small cannot be over any limit, unless its paths are extreme.
        if cookies.count <= Self.maxPerSite, cookies.reduce(0, { $0 + $1.size }) <= Self.maxBytes { return }
        let newestFirst = cookies.indices.reversed()
        var countBySite: [String: Int] = [:]
        var kept: [Int] = []
        var bytes = 0
        for index in newestFirst.filter({ cookies[$0].isSecure }) + newestFirst.filter({ !cookies[$0].isSecure }) {
            let site = CookieDomain.site(of: cookies[index].domain)
            guard countBySite[site, default: 0] < Self.maxPerSite, kept.count < Self.maxCount,
                bytes + cookies[index].size <= Self.maxBytes
            else { continue }
            countBySite[site, default: 0] += 1
            bytes += cookies[index].size
            kept.append(index)
        }
        cookies = kept.sorted().map { cookies[$0] }
    }
}

extension RawResponse {
    /// Removes the `Set-Cookie` lines and returns them, unless they were replayed by a cache and may be outdated.
    mutating func takeSetCookies() -> [Data] {
        let lines = headers.filter { $0.name == .setCookie }.map(\.valueBytes)
        headers[.setCookie] = nil
        return source == .network || source == .revalidated ? lines : []
    }
}

extension Cookies {
    /// Reads a Netscape cookies.txt, as curl, wget, Python and browser extensions write it. Errors quote no field.
    package init(netscapeFile file: Data) throws(InputError) {
        let text = try TextDecoder.text(of: file)
        let lines = text.fields(separatedBy: text.utf8.contains(10) ? "\n" : "\r")
        var cookies: [Cookie] = []
        for (index, line) in lines.enumerated() {
            do {
                if let cookie = try Self.cookie(inLine: line.trimmed) { cookies.append(cookie) }
            } catch {
                throw InputError("line \(index + 1) of the cookie file \(error)")
            }
        }
        guard cookies.count <= Self.maxCount else {
            throw InputError(
                "the cookie file has \(cookies.count) cookies, and a jar holds \(Self.maxCount); export only one site's"
            )
        }
        // If a cookie is repeated, as in two concatenated exports, the later one wins.
        var seen = Set<[Data]>()
        self.init(
            cookies.reversed().filter { seen.insert([$0.name, Data($0.domain.utf8), $0.path]).inserted }.reversed())
    }

    private static func cookie(inLine line: String) throws(InputError) -> Cookie? {
        // curl writes HttpOnly cookies with this prefix, so that older parsers skip them as comments.
        let marker = "#HttpOnly_".utf8
        let bytes = Data(line.utf8.dropFirst(line.utf8.starts(with: marker) ? marker.count : 0))
        if bytes.isEmpty || bytes.first == UInt8(ascii: "#") { return nil }

        let fields = fields(in: bytes)
        guard fields.count >= 6 else {
            throw InputError("does not have the fields domain, subdomains, path, secure, expiry, name and value")
        }
        let value = fields.dropFirst(6).first ?? Data()
        guard !bytes.contains(where: \.isForbiddenInCookie), !(fields[5] + value).contains(UInt8(ascii: ";")) else {
            throw InputError("has a semicolon or a control character, which a cookie cannot hold")
        }
        guard !value.contains(9) else { throw InputError("has more than seven fields") }
        guard fields[5].count + value.count <= Cookie.maxSize else {
            throw InputError("has a cookie over the limit of \(Cookie.maxSize) bytes")
        }
        guard fields[2].first == UInt8(ascii: "/") else { throw InputError("has a path that does not start with /") }
        // wget writes a port after the domain.
        let authority = String(decoding: fields[0].drop { $0 == UInt8(ascii: ".") }, as: UTF8.self)
        guard
            let host = (try? RawURL("http://" + authority))?.origin.host
                ?? (try? RawURL("http://[\(authority)]"))?.origin.host
        else { throw InputError("does not start with a valid domain") }
        let cookie = try Cookie(
            name: fields[5], value: value, domain: host,
            isHostOnly: !flag(fields[1]) || CookieDomain.isPublicSuffix(host), path: fields[2],
            expiry: expiry(fields[4]), isSecure: flag(fields[3]))
        // Browsers keep cookies without a name, which RFC 6265 ignores.
        return cookie.name.isEmpty ? nil : cookie
    }

    /// Splits at tabs, or at spaces if there is no tab, since terminals and some editors turn tabs into spaces.
    private static func fields(in line: Data) -> [Data] {
        let separator: UInt8 = line.contains(9) ? 9 : 0x20
        return line.split(separator: separator, maxSplits: 6, omittingEmptySubsequences: separator != 9)
            .map { Data($0.trimmed) }
    }

    private static func flag(_ field: Data) throws(InputError) -> Bool {
        switch String(decoding: field, as: UTF8.self).lowercased() {
        case "true": true
        case "false": false
        default: throw InputError("must have TRUE or FALSE in its second and fourth fields")
        }
    }

    /// Writers mark a session cookie with 0, -1 or nothing, and some write a floating-point number.
    private static func expiry(_ field: Data) throws(InputError) -> Int? {
        if field.isEmpty || field.elementsEqual("-1".utf8) { return nil }
        guard field.first?.isDigit == true, let seconds = Double(String(decoding: field, as: UTF8.self)) else {
            throw InputError("has an expiry that is not a number of seconds")
        }
        return seconds == 0 ? nil : Date(timeIntervalSince1970: seconds).milliseconds
    }
}

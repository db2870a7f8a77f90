import FoundationEssentials
import NetQueueCore

/// A token in a job's request, and the value from an earlier job's response that replaces it when the job is sent.
///
/// The token may stand in the path, the query, a header, or a JSON or form body. The job waits for the earlier one.
package struct Substitution: Hashable, Sendable {
    package enum Source: Hashable, Sendable {
        /// A JSON Pointer into the body.
        case pointer(String)
        case header(Header.Name)
    }

    private static let members = ["token", "job", "pointer", "header", "text", "whole", "or_location"]

    /// Letters, digits and `-._~`, which are written alike in a URL, a header and JSON.
    package var token: String
    package var job: JobID
    package var source: Source
    /// Whether a JSON string that is just the token stays a string. Otherwise it takes the type of the value.
    package var isText = false
    /// Whether the token counts only as a whole path segment, query value or JSON value, and not within other text.
    package var isWhole = false
    /// Whether the last segment of the response's `Location` will do if the value is missing.
    package var fallsBackToLocation = false

    package init(token: String, job: JobID, source: Source) {
        self.token = token
        self.job = job
        self.source = source
    }

    /// Reads the text form: a JSON array of objects such as `{"token":"x1","job":"ID","pointer":"/id"}`.
    package static func list(parsing text: String, jobID: (String) throws -> JobID) throws -> [Substitution] {
        guard let items = (try? JSON(parsing: text))?.array else {
            throw InputError(#"expected a JSON array, such as [{"token":"x1","job":"ID","pointer":"/id"}]"#)
        }
        let list = try items.map { try Substitution($0, jobID: jobID) }
        guard Set(list.map(\.token)).count == list.count else { throw InputError("a token is given twice") }
        return list
    }

    package static func text(of list: [Substitution]) -> String { JSON.array(list.map(\.json)).description }

    /// The id in a `Location` such as `/todos/7`.
    package static func lastSegment(ofLocation location: String) -> String? {
        PathPrefix.segments(of: location.cut(at: "#")?.before ?? location).last.map {
            String(decoding: $0, as: UTF8.self)
        }
    }

    private init(_ json: JSON, jobID: (String) throws -> JobID) throws {
        if let unknown = json.object?.keys.first(where: { !Self.members.contains($0) }) {
            throw InputError(
                "\(unknown.quoted) is not a member; did you mean \(unknown.nearest(in: Self.members) ?? "")?")
        }
        guard let token = json["token"].string, (1...Limits.name).contains(token.utf8.count),
            token.allBytes({ $0.isUnreserved })
        else { throw InputError("each token must be 1 to \(Limits.name) letters, digits or any of -._~") }
        let job = try jobID(json["job"].string.orThrow(InputError("the token \(token.quoted) names no job")))
        switch (json["pointer"].string, json["header"].string) {
        case (let pointer?, nil):
            try JSON.validate(pointer: pointer)
            self.init(token: token, job: job, source: .pointer(pointer))
        case (nil, let name?) where name.isToken:
            self.init(token: token, job: job, source: .header(Header.Name(name)))
        default:
            throw InputError("the token \(token.quoted) needs either a pointer or the name of a header")
        }
        func flag(_ name: String) throws -> Bool {
            try json[name].isNull ? false : json[name].bool.orThrow(InputError("\(name) must be true or false"))
        }
        isText = try flag("text")
        isWhole = try flag("whole")
        fallsBackToLocation = try flag("or_location")
    }

    private var json: JSON {
        var json: JSON = ["token": .string(token), "job": .string(job.description)]
        switch source {
        case .pointer(let pointer): json["pointer"] = .string(pointer)
        case .header(let name): json["header"] = .string(name.rawValue)
        }
        if isText { json["text"] = true }
        if isWhole { json["whole"] = true }
        if fallsBackToLocation { json["or_location"] = true }
        return json
    }
}

extension JobOptions {
    /// How many earlier jobs one job may need.
    package static let parentLimit = 256

    /// Whether the job waits for any earlier job.
    package var hasParents: Bool { firstParent != nil }

    /// The parent by which a store indexes the job. Each other parent lists the job; see `DependentList`.
    package var firstParent: JobID? { after ?? needs.first ?? substitutions.first?.job ?? ifMatchAfter }

    /// The jobs that it waits for, each once, from ``firstParent`` on.
    package var parents: [JobID] {
        guard hasParents else { return [] }
        var seen = Set<JobID>()
        let all = [after].compactMap(\.self) + needs + substitutions.map(\.job) + [ifMatchAfter].compactMap(\.self)
        return all.filter { seen.insert($0).inserted }
    }

    /// Whether it fails unless this parent is delivered.
    func requires(_ parent: JobID) -> Bool {
        parent != ifMatchAfter || parent == after || needs.contains(parent)
            || substitutions.contains { $0.job == parent }
    }

    /// Whether `{{after/…}}` in the request is filled in.
    var fillsTextPlaceholders: Bool { after != nil && !isLiteral && substitutions.isEmpty }

    /// Gives each parent another id, or drops it for nil, along with the substitutions that use it.
    package mutating func mapParents(_ transform: (JobID) -> JobID?) {
        let hadSubstitutions = !substitutions.isEmpty
        after = after.flatMap(transform)
        needs = needs.compactMap(transform)
        ifMatchAfter = ifMatchAfter.flatMap(transform)
        substitutions = substitutions.compactMap { old in
            var new = old
            guard let job = transform(old.job) else { return nil }
            new.job = job
            return new
        }
        if hadSubstitutions, substitutions.isEmpty, after != nil { isLiteral = true }
    }
}

import FoundationEssentials
import NetQueueArguments
import NetQueueCore
import NetQueueWire

extension Command {
    static let credentialSet = Command(
        name: "credential set", operands: .one("NAME"), summary: "Store a secret under a name",
        details: [
            """
            The secret is read from standard input, less one last newline, and never from an argument. It is \
            encrypted, goes only to its origins, and never comes out again. Jobs that waited for it go on at once.
            """
        ],
        groups: [
            OptionGroup(options: [.origin]),
            OptionGroup(title: "The kind, of which one is needed", options: Option.credentialKinds),
        ],
        examples: ["netqueue credential set shop --origin https://shop.example --bearer <token"]
    ) { arguments in
        let name = try arguments.credentialName()
        let reply = try await arguments.daemon.setCredential(name, to: CredentialBody(arguments))
        try arguments.print(reply) { ["Set the credential \($0.name) for \($0.origins.joined(separator: ", "))."] }
    }

    static let credentialList = Command(
        name: "credential list", summary: "List credentials, without their secrets"
    ) { arguments in
        let reply = try await arguments.daemon.credentials()
        try arguments.print(reply) { $0.lines(now: Date(), width: Output.standard.size?.columns) }
        if reply.value.credentials.isEmpty, !arguments.wantsJSON { Output.error.note("No credentials.") }
    }

    static let credentialCookies = Command(
        name: "credential cookies", operands: .one("NAME"), summary: "List the cookies in a jar, without their values"
    ) { arguments in
        let reply = try await arguments.daemon.cookies(ofCredential: arguments.credentialName())
        try arguments.print(reply) { $0.lines(now: Date(), width: Output.standard.size?.columns) }
        if reply.value.cookies.isEmpty, !arguments.wantsJSON { Output.error.note("No cookies.") }
    }

    static let credentialRemove = Command(
        name: "credential remove", operands: .one("NAME"), summary: "Remove a credential, its cookies and its cache",
        details: ["Its jobs wait, and pass to a later credential of the same name only through `netqueue retry`."]
    ) { arguments in
        let name = try arguments.credentialName()
        try await arguments.daemon.removeCredential(name)
        if !arguments.wantsJSON { try Output.standard.print("Removed the credential \(name).") }
    }
}

extension CredentialBody {
    fileprivate init(_ arguments: Arguments) throws {
        func missing(_ what: String) -> UsageError {
            UsageError(message: "credential set needs \(what)", command: "credential set")
        }
        let kinds = Option.credentialKinds.filter(arguments.has)
        guard let kind = kinds.first, kinds.count == 1 else {
            throw missing("exactly one of " + Option.credentialKinds.map(\.flag).joined(separator: ", "))
        }
        guard arguments.has(.origin) else { throw missing("--origin, to say where the secret may go") }
        self.init(
            kind: kind.name.fields(separatedBy: "-").joined(separator: "_"), origins: arguments.all(.origin),
            secret: try Self.readSecret(of: kind))
        header = arguments[.secretHeader]
    }

    private static func readSecret(of kind: Option) throws -> String {
        let isJSON = kind == .oauth2 || kind == .awsSigV4
        if InputFile.isTerminal, !isJSON { return kind == .cookies ? "" : InputFile.secret(prompt: "Secret: ") }
        if InputFile.isTerminal { Output.error.note("Paste the JSON, then press Ctrl-D.") }
        let text = try InputFile("-").text()
        return text.last == "\n" || text.last == "\r\n" ? String(text.dropLast()) : text
    }
}

extension CredentialList {
    func lines(now: Date, width: Int?) -> [TextLine] {
        let table = TextTable(
            columns: [
                .init(title: "NAME", shrinksTo: 20), .init(title: "KIND"), .init(title: "SET", dropOrder: 1),
                .init(title: "ORIGINS", shrinksTo: 24),
            ],
            rows: credentials.map { credential in
                [
                    TextLine(credential.name, credential.problem == nil ? .plain : .bad), TextLine(credential.kind),
                    TextLine(credential.updatedAt.map { $0.elapsed(until: now) + " ago" } ?? ""),
                    TextLine(credential.origins.joined(separator: " ")),
                ]
            })
        let problems = credentials.flatMap { credential in
            credential.problem.map { "\(credential.name): \($0)".lines(width: width ?? .max, .bad) } ?? []
        }
        return [table.lines(width: width), problems].paragraphs
    }
}

extension CookieList {
    func lines(now: Date, width: Int?) -> [TextLine] {
        TextTable(
            columns: [
                .init(title: "NAME", shrinksTo: 16), .init(title: "DOMAIN", shrinksTo: 16),
                .init(title: "PATH", shrinksTo: 8), .init(title: "EXPIRES"),
            ],
            rows: cookies.map { [$0.name, $0.domain, $0.path, $0.expiresAt?.due(at: now) ?? ""].map { TextLine($0) } }
        ).lines(width: width)
    }
}

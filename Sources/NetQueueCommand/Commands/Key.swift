import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import NetQueueWire

extension Command {
    static let keyRotate = Command(
        name: "key rotate", operands: .one("NEW_KEY_FILE", completes: .file),
        summary: "Change the key that encrypts what the daemon stores",
        details: [
            """
            The file holds 32 random bytes, raw or as hexadecimal or base64; - is standard input. No job is rewritten. \
            Afterwards, make the new key the daemon's, with key_file in [storage] or by replacing its file, and \
            restart. Both keys open the store until the daemon has started with the new one.
            """
        ],
        examples: ["openssl rand -hex 32 > new.key && netqueue key rotate new.key"]
    ) { arguments in
        let path = arguments.operands[0]
        let reply = try await arguments.daemon.rotateKey(to: KeyBody(key: readKey(path).hex))
        try arguments.print(reply) { rotation in
            [
                "Both keys open the store, until the daemon has started with the new one.",
                "Put the new key in \(rotation.place), or point key_file at it. Then restart the daemon.",
            ]
        }
    }

    private static func readKey(_ path: String) throws -> Data {
        guard path == "-" || Files.exists(path) else { throw KeyText.missing(path) }
        let file = try InputFile(path)
        var written = Data()
        while written.count <= KeyText.readLimit, let chunk = try file.nextChunk() { written += chunk }
        return try KeyText.parse(written, named: path == "-" ? "standard input" : "the key \(path)")
    }
}

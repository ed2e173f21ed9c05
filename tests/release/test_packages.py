"""What a release holds: the Debian package, the examples and the sums."""

import filecmp
import gzip
import os
import subprocess
import tarfile

from published import ARCHIVE, BINARY, TAG, VERSION, ReleaseTest, bundle, real_packages


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


class Packages(ReleaseTest):
    def test_the_debian_package_belongs_to_root_and_names_what_it_needs(self):
        (deb,) = real_packages().glob("*.deb")
        for line in output("dpkg-deb", "--contents", deb).splitlines():
            mode = (
                "drwxr-xr-x"
                if line.endswith("/")
                else "-rwxr-xr-x"
                if "/bin/" in line
                else "-rw-r--r--"
            )
            self.assertEqual(line.split()[:2], [mode, "root/root"], line)
        fields = dict(
            line.split(": ", 1)
            for line in output("dpkg-deb", "--field", deb).splitlines()
            if line[0] != " "
        )
        self.assertEqual(fields["Architecture"], output("dpkg", "--print-architecture").strip())
        self.assertEqual(
            (fields["Version"], fields["Recommends"]), (VERSION.replace("-", "~"), "git")
        )
        self.assertIn("ca-certificates, openssh-client", fields["Depends"])
        # A program that needs libc names its loader in the first page.
        self.assertEqual("libc6" in fields["Depends"], b"/ld-linux" in BINARY.read_bytes()[:4096])

    def test_dpkg_installs_and_removes_it(self):
        (deb,) = real_packages().glob("*.deb")
        root = self.home / "root"
        (root / "var/lib/dpkg/updates").mkdir(parents=True)
        (root / "var/lib/dpkg/status").touch()
        dpkg = [
            "dpkg",
            f"--root={root}",
            f"--log={self.home}/log",
            "--force-depends,not-root,bad-path,unsafe-io",
        ]
        # The filter undoes that of a slim image, which leaves out documentation.
        output(*dpkg, "--path-include=*", "--install", deb, stderr=subprocess.STDOUT)
        self.assertEqual(output(*dpkg, "--verify", "clusterplan"), "")
        binary, share = root / "usr/bin/clusterplan", root / "usr/share"
        self.assertTrue(filecmp.cmp(binary, BINARY, shallow=False))
        for shell, path in [
            ("bash", "bash-completion/completions/clusterplan"),
            ("fish", "fish/vendor_completions.d/clusterplan.fish"),
            ("zsh", "zsh/vendor-completions/_clusterplan"),
        ]:
            self.assertEqual((share / path).read_text(), output(binary, "completions", shell))
        output(binary, "man", self.home / "man")
        self.assertIn("clusterplan-plan.1", os.listdir(self.home / "man"))
        for page in (self.home / "man").iterdir():
            self.assertEqual(
                gzip.decompress((share / f"man/man1/{page.name}.gz").read_bytes()),
                page.read_bytes(),
            )
        self.assertRegex(
            (share / "doc/clusterplan/copyright").read_text(),
            r"(?s)Apache-2.0.*Gitleaks.*MIT License",
        )
        output(*dpkg, "--purge", "clusterplan")
        self.assertFalse((root / "usr").exists())

    def test_a_candidate_sorts_before_its_release(self):
        (deb,) = self.publish("v7.0.0-rc.1").glob("*.deb")
        output(
            "dpkg",
            "--compare-versions",
            output("dpkg-deb", "--field", deb, "Version").strip(),
            "lt",
            "7.0.0",
        )

    def test_a_tag_that_is_not_the_binarys_version_is_refused(self):
        self.assertIn("The tag is v9.9.9", bundle(BINARY, "v9.9.9", self.releases).stderr)
        self.assertFalse(self.releases.exists())

    def test_the_sums_cover_every_file(self):
        folder = self.publish()
        (deb,) = folder.glob("*.deb")
        checked = (
            output("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=folder)
            .replace(": OK", "")
            .split()
        )
        self.assertCountEqual(checked, [ARCHIVE, deb.name, "install.sh", "ci-examples.tar.gz"])
        self.assertCountEqual(os.listdir(folder), [*checked, "SHA256SUMS"])

    def test_the_examples_name_the_release(self):
        with tarfile.open(self.publish() / "ci-examples.tar.gz") as archive:
            files = {
                each.name: archive.extractfile(each).read().decode()
                for each in archive
                if each.isfile()
            }
        for name in ("plan", "apply", "drift"):
            self.assertIn(
                f"uses: team/clusterplan@{TAG}\n", files[f"ci-examples/github/{name}.yml"]
            )
        settings = f"CLUSTERPLAN_REPOSITORY: {self.address}\n  CLUSTERPLAN_REF: {TAG}\n"
        self.assertIn(settings, files["ci-examples/gitlab/gitlab-ci.yml"])
        self.assertNotIn("OWNER", "".join(files.values()))

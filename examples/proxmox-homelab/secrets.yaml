proxmox:
    token: ENC[AES256_GCM,data:U6Kt0NOQ7XoRVQ==,iv:wuZO8JDAg+YCUvKREJaBYndE8cB54NSeaAcHL2oXd1M=,tag:z952J1PD77wo204lD9q7sQ==,type:str]
flux:
    age_key: ENC[AES256_GCM,data:xfd498VkWpngUg==,iv:yrTXRidzujT+OZgU1HYS5JhhuoGnaG6pbqX7ruF7vFk=,tag:2o9R2UcdNT3ez23lsAIF+A==,type:str]
sops:
    age:
        - enc: |
            -----BEGIN AGE ENCRYPTED FILE-----
            YWdlLWVuY3J5cHRpb24ub3JnL3YxCi0+IFgyNTUxOSBmY252aHVHckhlZ1l0dGVB
            WmRsZ1BzSkZRczVYU2lxN2VlZ1pxbC93ZUg4Ck1lL2Q4bGYwS0MyWkV6NlhmVHdL
            MDVEUE42UFBiM3RMbGlXZkNPME56M3MKLS0tIHMzUGN3U1ZnQ3JhR0VFUnlGekxp
            SFc0NWRLVERwbzl3dytNbFBGWkJpYncK29MuLwaEkShRq1Blf0qqV3REV+h/+B92
            BDqaXIDXgAkYNEhbDk9pnQzii4YXkPjeKvmbuGnXiuSa5nUfO6Sn6Q==
            -----END AGE ENCRYPTED FILE-----
          recipient: age1we238kdj5cdupjwhm42dhwj2dcld6z208fu9e42pnh59cyv43f9qsplcnf
    lastmodified: "2027-01-01T01:08:02Z"
    mac: ENC[AES256_GCM,data:94bMebLw4wlN4uGRcHGbIlVPjWUi1n+9MllwtTgqDa/5M4FFJgGohBqIQ2ZbmTT3V599YVQwutRcOF/Z40QJlduqkIjEhKHDpVORyGOHOI7hyOFP56OyiagTzQasUdXRdQGFCYoZaO5wc+2/JYhya5BGFeizmErxsgPtdCTDcS0=,iv:wOjwPp+8PSsxWrsfOQAdywuIjg19e5yFh4hvmwYvwdo=,tag:9B8HjtPa5WaTqA6xWWTOpA==,type:str]
    unencrypted_suffix: _unencrypted
    version: 3.13.1
